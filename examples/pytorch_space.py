"""A PyTorch model searched with hwprof's strategies, on scikit-learn's digits.

hwprof search --space examples/pytorch_space.py:space --max-latency 0.2 --steps 20
"""

import io
import warnings

import torch
from sklearn.datasets import load_digits
from torch import nn

import hwprof

CHOICES = {"width": [4, 8, 16, 32, 64], "depth": [1, 2, 3, 4], "kernel": [3, 5], "rate": [0.003, 0.01]}
TRAINING_IMAGES, UPDATES = 1400, 60


def make_model(candidate):
    torch.manual_seed(0)
    width, layers = candidate["width"], []
    for index in range(candidate["depth"]):
        layers += [
            nn.Conv2d(width if index else 1, width, candidate["kernel"], padding=candidate["kernel"] // 2),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16 * width, 10))


def export(model):
    """The TorchScript exporter takes milliseconds, and a search builds far more candidates than it scores."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(model.eval(), (torch.zeros(1, 1, 8, 8),), file, dynamo=False)
    return file.getvalue()


def build(candidate):
    return export(make_model(candidate))


def score(candidate):
    """Returning the trained model too makes the search's files ready to deploy."""
    digits, model = load_digits(), make_model(candidate)
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    optimiser = torch.optim.Adam(model.parameters(), candidate["rate"])
    for batch in torch.randint(TRAINING_IMAGES, (UPDATES, 64)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
    right = model(images[TRAINING_IMAGES:]).argmax(1) == labels[TRAINING_IMAGES:]
    return right.float().mean().item(), export(model)


space = hwprof.SearchSpace(choices=CHOICES, build=build, score=score)
