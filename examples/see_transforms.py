"""What the model sees after each step of a chain, in TensorBoard and as a grid. Needs tensorboard.

python examples/see_transforms.py VIDEO && tensorboard --logdir out/steps
"""

import sys

import torch
from torch.utils.tensorboard import SummaryWriter
from torchvision.transforms import v2
from torchvision.utils import make_grid, save_image

import streampipe

steps = [
    v2.Resize(256),
    v2.CenterCrop(240),
    v2.RandomResizedCrop(224),
    v2.ColorJitter(0.4, 0.4, 0.4),
    v2.RandomErasing(1),
]
to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]

rows = []
with SummaryWriter("out/steps") as writer:
    for count, step in enumerate(steps, 1):
        # With one seed, a frame gets the same random draws however long the chain is.
        chain = v2.Compose(to_float + steps[:count])
        frames = next(iter(streampipe.Pipeline(sys.argv[1], transform=chain, fps=1, batch_size=4, seed=0))).tensor
        writer.add_image(f"{count} {type(step).__name__}", make_grid(frames))
        rows += streampipe.Preprocess(size=256)(frames)
save_image(rows, "out/steps.jpg", nrow=len(frames))
print("wrote out/steps.jpg and out/steps/")
