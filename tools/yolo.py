"""YOLO networks with random weights, for tests and benchmarks. They need Ultralytics, but no download."""

import os

import torch

import streampipe


def random_yolo(name, footage, path):
    """Saves one as ``path``. A new network's layers shrink what passes through them, until every anchor has the same
    score. So its batch norms are fitted to a real picture, and scores then vary as a trained network's do."""
    os.environ["YOLO_OFFLINE"] = "1"
    import ultralytics

    torch.manual_seed(0)
    model = (ultralytics.RTDETR if name.startswith("rtdetr") else ultralytics.YOLO)(f"{name}.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum, layer.eps = 1.0, 0.02
            layer.train()
        else:
            layer.training = False
    with torch.no_grad():
        model.model(next(iter(streampipe.Pipeline(footage, fit="stretch", fps=2, batch_size=2))).tensor)
    model.model.eval()
    model.model.names = {number: f"class {number}" for number in model.names}
    model.save(path)
    return path


def exported(path, name, **settings):
    import ultralytics

    ultralytics.YOLO(path).export(format="onnx", **settings)
    return path.with_suffix(".onnx").rename(path.with_name(name))


def threshold_for(model, footage, objects):
    """The one at which it finds that many in the first frame. Random weights give low scores."""
    scores = next(iter(streampipe.Pipeline(footage, model=model, threshold=0))).results[0].scores
    return float(scores[objects - 1 : objects + 1].mean())
