"""A detector finds vehicles, and a classifier names each from the full-size picture. Needs the hf extra.

python examples/two_stages.py VIDEO_OR_IMAGE [DETECTOR]
"""

import sys

import timm
import torch

import streampipe

detector = sys.argv[2] if len(sys.argv) > 2 else "facebook/detr-resnet-50"
classifier = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
names = timm.data.ImageNetInfo().label_descriptions()

outputs = ["out/vehicles.jpg", "out/vehicles.jsonl"]
with streampipe.Pipeline(sys.argv[1], model=detector, classes=["car", "truck", "bus"], fps=1, output=outputs) as pipe:
    for batch in pipe:
        with pipe.stage("classify"), torch.inference_mode():
            crops = batch.crops(batch.results, size=224, normalize="imagenet", antialias=True)
            kinds = iter(classifier(crops.tensor).argmax(dim=1).tolist())
        for result in batch.results:  # The crops are in the order of the frames, and of each one's boxes.
            result.extra = {"kind": [names[next(kinds)].partition(",")[0] for _ in result.boxes]}
            print(result.extra["kind"])
        pipe.save(batch)
