"""Train a small action classifier on random clips, from a folder of videos for each class.

python examples/train_on_clips.py VIDEOS [EPOCHS]
"""

import sys

import torch
from torch import nn
from torchvision.transforms import v2

import streampipe


def main(folder, epochs=10):
    # One crop is drawn for each clip, so its frames still line up.
    crop = v2.Compose(
        [v2.RandomResizedCrop(32, (0.6, 1)), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.25])]
    )
    dataset = streampipe.FrameDataset(
        folder, labels="folder", shuffle=True, clip=8, fps=15, clips_per_video=8, transform=crop
    )
    network = nn.Sequential(
        nn.Conv3d(3, 16, 3),
        nn.ReLU(),
        nn.Conv3d(16, 32, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(32, len(dataset.classes)),
    )
    optimizer = torch.optim.AdamW(network.parameters(), 5e-3)
    for epoch in range(int(epochs)):
        right = 0
        for samples in torch.utils.data.DataLoader(dataset, 8):
            scores = network(samples["image"].transpose(1, 2))  # Conv3d wants the channels before the time.
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, samples["label"]).backward()
            optimizer.step()
            right += int((scores.argmax(1) == samples["label"]).sum())
        print(f"epoch {epoch}: accuracy {right / len(dataset):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
