"""Exports the architectures of `architectures.py` with random weights, through both of PyTorch's exporters.

It runs in an environment of its own, with torch, torchvision, timm, transformers and onnxscript, and downloads nothing.
A file is called GROUP.NAME-FORM.EXPORTER.onnx. One that exists is kept.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from architectures import DRAWN, HELD_OUT

# The older exporter is mostly used with this opset. The newer one keeps its default.
_TORCHSCRIPT_OPSET = 17
_VIDEO_FRAMES = 16


class Wrapped(torch.nn.Module):
    """A model whose forward pass is `call(model, *inputs)`, so that it takes and gives only tensors."""

    def __init__(self, model, call):
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def _image(size):
    return (torch.randn(1, 3, size, size),)


def _tokens(length):
    return torch.ones(1, length, dtype=torch.int64)


def _transformer(name, settings, auto=transformers.AutoModel):
    """`name` is a model type, or the name of a class."""
    if name[0].isupper():
        model_class = getattr(transformers, name)
        return model_class(model_class.config_class(**settings))
    return auto.from_config(transformers.AutoConfig.for_model(name, **settings))


def _first_output(model, *inputs):
    return model(*inputs)[0]


def _cached(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _timm(name, size, settings):
    model = timm.create_model(name, exportable=True, **settings).eval()
    return timm.utils.reparameterize_model(model), _image(size)


def _torchvision(name, size, settings):
    return torchvision.models.get_model(name, **settings), _image(size)


def _video(name, size, settings):
    model = torchvision.models.get_model(name, **settings)
    model.avgpool = torch.nn.AdaptiveAvgPool3d(1)  # S3D's own needs frames of 224 pixels.
    return model, (torch.randn(1, 3, _VIDEO_FRAMES, size, size),)


def _segmenter(name, size, settings):
    model = torchvision.models.get_model(name, weights_backbone=None, **settings)
    return Wrapped(model, lambda model, image: model(image)["out"]), _image(size)


def _detector(name, size, settings):
    """The backbone and the heads, without the selection of boxes, whose time depends on the image."""
    model = torchvision.models.get_model(name, weights_backbone=None, **settings)

    def call(model, image):
        return tuple(model.head(list(model.backbone(image).values())).values())

    return Wrapped(model, call), _image(size)


def _pixels(name, size, settings):
    def call(model, image):
        output = model(image)
        return (output.logits, output.pred_boxes) if "pred_boxes" in output else output[0]

    return Wrapped(_transformer(name, settings), call), _image(size)


def _text(name, size, settings):
    def call(model, tokens, mask):
        return model(input_ids=tokens, attention_mask=mask)[0]

    return Wrapped(_transformer(name, settings), call), (_tokens(size), _tokens(size))


def _prefill(name, size, settings):
    def call(model, tokens, mask):
        output = model(input_ids=tokens, attention_mask=mask, use_cache=True)
        return output.logits, *_cached(output.past_key_values)

    model = _transformer(name, settings, transformers.AutoModelForCausalLM)
    return Wrapped(model, call), (_tokens(size), _tokens(size))


def _token(name, size, settings):
    def call(model, token, mask, *past):
        cache = transformers.DynamicCache()
        for index in range(len(past) // 2):
            cache.update(past[2 * index], past[2 * index + 1], index)
        output = model(input_ids=token, attention_mask=mask, past_key_values=cache, use_cache=True)
        return output.logits, *_cached(output.past_key_values)

    model = _transformer(name, settings, transformers.AutoModelForCausalLM).eval()
    past = [tensor.contiguous() for tensor in _cached(model(_tokens(size), use_cache=True).past_key_values)]
    return Wrapped(model, call), (_tokens(1), _tokens(size + 1), *past)


def _of_input(shape_for, part=lambda model: model, call=_first_output):
    """Returns a form for a model of transformers, or a part of it, that takes one float tensor."""

    def build(name, size, settings):
        return Wrapped(part(_transformer(name, settings)), call), (torch.randn(shape_for(size)),)

    return build


FORMS = {
    "timm": _timm,
    "torchvision": _torchvision,
    "video": _video,
    "segmenter": _segmenter,
    "detector": _detector,
    "pixels": _pixels,
    "text": _text,
    "prefill": _prefill,
    "token": _token,
    "waveform": _of_input(lambda size: (1, size)),
    "features": _of_input(lambda size: (1, size, 160)),
    "spectrogram": _of_input(lambda size: (1, size, 128)),
    "vocoder": _of_input(lambda size: (1, size, 80), call=lambda model, x: model(x)),
    "whisper": _of_input(lambda size: (1, 80, size), part=lambda model: model.encoder),
    "encoder": _of_input(lambda size: (1, size), part=lambda model: model.encoder),
    "codec": _of_input(lambda size: (1, 1, size), part=lambda model: model.encoder, call=lambda model, x: model(x)),
}


def make_like_trained(model):
    """Fresh biases and scales are all 0 or 1, which exporters would merge or drop, as they cannot after training."""
    for name, tensor in model.state_dict().items():
        is_uniform = tensor.is_floating_point() and tensor.numel() > 1 and tensor.min() == tensor.max()
        if is_uniform or name.endswith(("running_mean", "running_var")):
            tensor.add_(torch.rand_like(tensor) * 0.05 + 0.01)


def export(architecture, exporter, path):
    torch.manual_seed(0)
    model, inputs = FORMS[architecture.form](architecture.name, architecture.size, architecture.settings)
    make_like_trained(model.eval())
    draft = path.with_suffix(".draft")
    if exporter == "dynamo":
        torch.onnx.export(model, inputs, draft, dynamo=True, external_data=False, verbose=False)
    else:
        torch.onnx.export(model, inputs, draft, dynamo=False, opset_version=_TORCHSCRIPT_OPSET)
    draft.rename(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=("drawn", "held-out"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=("torchscript", "dynamo"), action="append")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for architecture in DRAWN if options.which == "drawn" else HELD_OUT:
        for exporter in options.exporter or ("torchscript", "dynamo"):
            path = options.folder / f"{architecture.group}.{architecture.label}.{exporter}.onnx"
            start = time.monotonic()
            try:
                if not path.exists():
                    export(architecture, exporter, path)
                    print(f"{path.name}: {time.monotonic() - start:.0f} s", flush=True)
            except Exception as error:  # noqa: BLE001 - each exporter fails on some models, in its own ways.
                print(f"{path.name} cannot be exported: {' '.join(str(error).split())[:300]}", file=sys.stderr)


if __name__ == "__main__":
    main()
