"""A real detector on a file, saved as an annotated video and as JSON Lines. Needs the hf extra.

python examples/detect.py VIDEO [SECONDS]
"""

import sys

import torch
from torchvision.transforms import v2
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import streampipe

NAME = "facebook/detr-resnet-50"
processor, model = AutoImageProcessor.from_pretrained(NAME), AutoModelForObjectDetection.from_pretrained(NAME).eval()
transform = v2.Compose(
    [
        v2.Resize(800, max_size=1333),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(processor.image_mean, processor.image_std),
    ]
)

end = float(sys.argv[2]) if len(sys.argv) > 2 else None
outputs = ["out/detect.mp4", "out/detect.jsonl"]
with streampipe.Pipeline(sys.argv[1], transform=transform, fps=2, end=end, output=outputs) as pipe, torch.no_grad():
    for batch in pipe:
        sizes = [batch.tensor.shape[2:]] * len(batch)
        found = processor.post_process_object_detection(model(batch.tensor), threshold=0.7, target_sizes=sizes)
        pipe.save(batch, found, [[model.config.id2label[int(label)] for label in each["labels"]] for each in found])
print(pipe.report())
