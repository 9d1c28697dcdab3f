"""Train a classifier on a folder for each class, with Lightning, on one process or several.

python examples/train_classifier.py PHOTOS [EPOCHS] [PROCESSES]
"""

import sys

import lightning
import torch
from torchvision import models
from torchvision.transforms import v2

import streampipe

TO_FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45], [0.225])]
TRAINING = v2.Compose([v2.RandomResizedCrop(64), v2.RandomHorizontalFlip(), *TO_FLOATS])
TESTING = v2.Compose([v2.Resize(72), v2.CenterCrop(64), *TO_FLOATS])


class Classifier(lightning.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.network = models.resnet18(num_classes=len(classes))

    def training_step(self, samples):
        return torch.nn.functional.cross_entropy(self.network(samples["image"]), samples["label"])

    def test_step(self, samples):
        is_right = self.network(samples["image"]).argmax(1) == samples["label"]
        self.log("accuracy", is_right.float().mean(), batch_size=len(is_right), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 3e-4)


def main(folder, epochs=5, processes=1):
    # No sampler and no workers: the dataset shuffles, shares itself among the ranks, and uses every core.
    training = streampipe.FrameDataset(folder, labels="folder", shuffle=True, transform=TRAINING)
    testing = streampipe.FrameDataset(folder, labels="folder", transform=TESTING)
    model = Classifier(training.classes)
    trainer = lightning.Trainer(
        max_epochs=int(epochs), devices=int(processes), logger=False, enable_checkpointing=False
    )
    trainer.fit(model, torch.utils.data.DataLoader(training, 16, drop_last=True))
    (scores,) = trainer.test(model, torch.utils.data.DataLoader(testing, 16), verbose=False)
    trainer.print(f"accuracy on the same photos: {scores['accuracy']:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
