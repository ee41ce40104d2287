"""The sets of models that `accuracy.py` can add to its random CNNs."""

from pathlib import Path
from random import Random

import onnx
from onnx_nets import Net

LIGHT_MODELS = Path(onnx.__file__).parent / "backend/test/data/light"
TOKENS = (32, 128, 256)
CHANGES = [
    {}, {"batch": 4}, {"width": 224}, {"height": 28}, {"groups": 4}, {"groups": 64}, {"stride": 2},
    {"dilation": 4}, {"dilation": 4, "pad": 0},
]  # fmt: skip


def real_models():
    return sorted(LIGHT_MODELS.glob("*.onnx"))


def transformer_lengths(path, folder):
    model, paths = onnx.load(path), [folder / f"{length}-tokens.onnx" for length in TOKENS]
    for length, fixed in zip(TOKENS, paths, strict=True):
        for value in model.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, (1, length), strict=True):
                dim.dim_value = size
        onnx.save(model, fixed)
    return paths


def convolution_settings(folder):
    """Four 3×3×64 layers on 56×56, then the same with one setting changed at a time."""
    paths = [folder / f"{' '.join(f'{k} {v}' for k, v in change.items()) or 'base'}.onnx" for change in CHANGES]
    for path, change in zip(paths, CHANGES, strict=True):
        onnx.save(_stack(**change), path)
    return paths


def _stack(batch=1, height=56, width=56, **settings):
    net = Net(Random(0))
    x = net.conv(net.image(height, width, batch=batch), 64)
    for _ in range(4):
        x = net.conv(x, 64, 3, **settings)
    return net.finish(net.op("GlobalAveragePool", x))
