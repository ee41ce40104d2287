"""Writes the small real exports in this folder. It needs torch, onnxscript, keras and onnxruntime."""

import os
from pathlib import Path

os.environ |= {"KERAS_BACKEND": "torch", "ORT_DISABLE_TELEMETRY": "1"}

import keras
import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import nn

HERE = Path(__file__).parent


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.Hardswish())
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.down = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1, groups=2), nn.SiLU())
        self.up = nn.ConvTranspose2d(8, 4, 2, 2)
        self.head = nn.Linear(8, 5)

    def forward(self, image):
        x = self.stem(image)
        kept, deep = (x * self.excite(x)).chunk(2, dim=1)
        deep = self.down(deep)
        mask = nn.functional.interpolate(torch.cat([kept, self.up(deep)], 1), scale_factor=2.0, mode="bilinear")
        boxes = deep.view(deep.size(0), 2, 4, -1).permute(0, 1, 3, 2).sigmoid()
        return mask, boxes, self.head(deep.mean((2, 3))).softmax(-1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 16), nn.Embedding(100, 16)
        self.project, self.mix, self.norm = nn.Linear(16, 48), nn.Linear(16, 16), nn.LayerNorm(16)
        self.feed = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, tokens, mask):
        batch, length = tokens.shape
        x = self.words(tokens) + self.places(torch.arange(length))
        q, k, v = self.project(x).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, mask[:, None, None, :] > 0)
        x = self.norm(x + self.mix(attended.transpose(1, 2).reshape(batch, length, 16)))
        return (x + self.feed(x))[:, 0]


def export(name, module, inputs, dynamic, **options):
    axes = dict.fromkeys(inputs, dynamic)
    sizes = {"dynamic_shapes": axes, "external_data": False} if options["dynamo"] else {"dynamic_axes": axes}
    path = HERE / f"{name}.onnx"
    torch.onnx.export(module.eval(), tuple(inputs.values()), path, input_names=list(inputs), **sizes, **options)
    return path


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"image": np.random.default_rng(0).standard_normal((1, 3, 32, 32), np.float32)}])

    def get_next(self):
        return next(self.feeds, None)


def main():
    torch.manual_seed(0)
    image, ones = {"image": torch.zeros(2, 3, 32, 32)}, torch.ones(2, 12, dtype=torch.int64)
    text, text_axes = {"tokens": ones, "mask": ones.clone()}, {0: "batch", 1: "length"}
    export("detector-torchscript-11", Detector(), image, {0: "batch"}, dynamo=False, opset_version=11)
    export("detector-dynamo", Detector(), image, {0: "batch"}, dynamo=True)
    export("detector-float16", Detector().half(), {"image": image["image"].half()}, {0: "batch"}, dynamo=True)
    export("encoder-dynamo", Encoder(), text, text_axes, dynamo=True)
    encoder = export("encoder-torchscript-14", Encoder(), text, text_axes, dynamo=False, opset_version=14)
    quantization.quantize_dynamic(encoder, HERE / "encoder-int8-dynamic.onnx")

    convolutions = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.ReLU6()
    plain = nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))
    export("plain-torchscript-9", plain, image, {0: "batch"}, dynamo=False, opset_version=9)
    source = export("plain-torchscript-13", plain, image, {0: "batch"}, dynamo=False, opset_version=13)
    quantization.quantize_static(source, HERE / "plain-int8-qdq.onnx", Calibration(), per_channel=True)

    layers = keras.layers
    network = keras.Sequential([
        keras.Input((32, 32, 3)), layers.Conv2D(8, 3, 2, "same"), layers.BatchNormalization(), layers.ReLU(6),
        layers.SeparableConv2D(8, 3, activation="swish"), layers.GlobalAveragePooling2D(), layers.Dense(4, "softmax"),
    ])  # fmt: skip
    network(np.zeros((1, 32, 32, 3), np.float32))
    network.export(str(HERE / "keras.onnx"), format="onnx")

    for path in HERE.glob("*.onnx"):
        model = onnx.load(path)
        for node in model.graph.node:  # These hold stack traces, with the paths of the exporting machine.
            node.ClearField("metadata_props")
            node.ClearField("doc_string")
        onnx.save(model, path)


if __name__ == "__main__":
    main()
