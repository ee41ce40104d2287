"""Small PyTorch networks with the structures that shrinking must understand, as an exporter really writes them."""

import io
import warnings
from functools import cache

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

SIDE = 32
TOKENS = 12


def conv(inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


class Residual(nn.Module):
    def __init__(self, *layers, after=nn.Identity):
        super().__init__()
        self.branch = nn.Sequential(*layers)
        self.after = after()

    def forward(self, x):
        return self.after(x + self.branch(x))


class SqueezeExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gate = nn.Sequential(nn.Conv2d(channels, 12, 1), nn.ReLU(), nn.Conv2d(12, channels, 1), nn.Hardsigmoid())

    def forward(self, x):
        return x * self.gate(x.mean((2, 3), keepdim=True))


class Head(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.linear = nn.Linear(channels, 5)

    def forward(self, x):
        return self.linear(functional.adaptive_avg_pool2d(x, 1).view(x.size(0), self.linear.in_features))


class Detector(nn.Module):
    """It has YOLO's split and concatenation, a top-down path, and an output of boxes and scores."""

    def __init__(self):
        super().__init__()
        self.stem = conv(3, 48, 3, 2, activation=nn.SiLU)
        self.inner = conv(24, 24, 3)
        self.down = conv(72, 40, 3, 2)
        self.up = nn.ConvTranspose2d(40, 16, 2, 2)
        self.merge = conv(40 + 16 + 24, 32)
        self.boxes = nn.Conv2d(32, 4, 1)
        self.scores = nn.Conv2d(32, 3, 1)

    def forward(self, x):
        first, second = self.stem(x).chunk(2, 1)
        deep = self.down(torch.cat([first, second, self.inner(second)], 1))
        merged = self.merge(torch.cat([functional.interpolate(deep, size=(16, 16)), self.up(deep), first], 1))
        return torch.cat([100 * self.boxes(merged), self.scores(merged).sigmoid()], 1).flatten(2)


class Shuffled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = conv(3, 32, 3, 2)
        self.rest = nn.Sequential(conv(32, 24), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(24 * 16, 20), nn.ReLU())
        self.last = nn.Linear(20, 5)

    def forward(self, x):
        return self.last(self.rest(self.first(x).view(-1, 4, 8, 16, 16).transpose(1, 2).reshape(-1, 32, 16, 16)))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        self.qkv = nn.Linear(16, 48)
        self.out = nn.Linear(16, 16)
        self.mlp = Residual(nn.LayerNorm(16), nn.Linear(16, 96), nn.GELU(), nn.Linear(96, 16))
        self.norm = nn.LayerNorm(16)

    def forward(self, input_ids, attention_mask):
        x = self.embedding(input_ids)
        query, key, value = self.qkv(x).reshape(x.size(0), x.size(1), 3, 2, 8).permute(2, 0, 3, 1, 4)
        scores = query @ key.transpose(2, 3) + (attention_mask[:, None, None].float() - 1) * 1e4
        return self.norm(self.mlp(x + self.out((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))))


def basic_block(channels):
    return Residual(conv(channels, 40, 3), conv(40, channels, 3, activation=nn.Identity), after=nn.ReLU)


NETWORKS = {
    "resnet": lambda: nn.Sequential(conv(3, 32, 3, 2), basic_block(32), basic_block(32), conv(32, 48, 3, 2), Head(48)),
    "inverted": lambda: nn.Sequential(
        conv(3, 24, 3, 2),
        Residual(
            conv(24, 72, activation=nn.ReLU6),
            conv(72, 72, 3, groups=72, activation=nn.Hardswish),
            SqueezeExcite(72),
            conv(72, 24, activation=nn.Identity),
        ),
        Head(24),
    ),
    "grouped": lambda: nn.Sequential(
        conv(3, 32, 3, 2), nn.BatchNorm2d(32), nn.PReLU(32), conv(32, 64, 3, groups=8), nn.AvgPool2d(2), Head(64)
    ),
    "detector": Detector,
    "shuffled": Shuffled,
    "encoder": Encoder,
}


def inputs_for(name, count, seed=0):
    """Returns `count` inputs by name. Images are smooth, and have few degrees of freedom, as real ones do."""
    rng = np.random.default_rng(seed)
    if name == "encoder":
        mask = np.arange(TOKENS) < rng.integers(4, TOKENS + 1, (count, 1))
        return {"input_ids": rng.integers(1, 50, (count, TOKENS)) * mask, "attention_mask": mask.astype(np.int64)}
    coarse = torch.tensor(rng.standard_normal((count, 3, 2, 2)), dtype=torch.float32)
    return {"image": functional.interpolate(coarse, SIDE, mode="bilinear").numpy()}


@cache
def _exported(name, opset, batch):
    torch.manual_seed(0)
    network = NETWORKS[name]()
    inputs = {key: torch.tensor(values) for key, values in inputs_for(name, 64).items()}
    with torch.no_grad():
        for _ in range(30):  # Settles batch norm's statistics.
            network(*inputs.values())
    dynamic = {0: "batch", 1: "sequence"} if name == "encoder" else {0: "batch"}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(values[: batch or 1] for values in inputs.values()),
            file,
            dynamo=False,
            opset_version=opset,
            input_names=list(inputs),
            output_names=["out"],
            dynamic_axes=None if batch else dict.fromkeys([*inputs, "out"], dynamic),
        )
    return file.getvalue()


def exported(name, opset=17, batch=None):
    """Returns one of `NETWORKS` as ONNX. Without `batch`, that is dynamic."""
    return onnx.load_from_string(_exported(name, opset, batch))
