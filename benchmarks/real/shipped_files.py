"""Writes models in the forms that people ship, and settings.json with the shapes and values that each needs.

It runs in the environment of `export.py`, with ultralytics, onnxruntime and silero-vad too. MiniLM comes from Hugging
Face. YOLO and the decoder have random weights.
"""

import argparse
import json
import os
import shutil
from importlib.metadata import distribution
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1"}

import onnx
import onnxruntime
import torch
from export import FORMS, make_like_trained
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from ultralytics import YOLO

_SENTENCE = {"shapes": {"sequence_length": 128}}
SETTINGS = {
    "Silero VAD": {
        "file": "silero_vad.onnx",
        "shapes": {"input": [1, 576], "state": [2, 1, 128]},
        "values": {"sr": 16000},
    },
    "YOLO11n, half=True": {"file": "yolo-half.onnx"},
    "YOLO11n, nms=True": {"file": "yolo-nms.onnx"},
    "MiniLM, optimised": {"file": "minilm-optimised.onnx", **_SENTENCE},
    "MiniLM, transformer optimiser": {"file": "minilm-fused.onnx", **_SENTENCE},
    "MiniLM, int4": {"file": "minilm-int4.onnx", **_SENTENCE},
    "Decoder, prefill": {"file": "decoder.onnx", "shapes": {"sequence_length": 64, "past_sequence_length": 0}},
    "Decoder, one token": {"file": "decoder.onnx", "shapes": {"sequence_length": 1, "past_sequence_length": 128}},
}


def export_decoder(path):
    """A small Qwen2, with a cache, and with the dynamic axes of Hugging Face's own exports."""
    sizes = {"hidden_size": 448, "num_attention_heads": 7, "num_key_value_heads": 1, "intermediate_size": 2432}
    with torch.no_grad():
        model, (_, _, *past) = FORMS["token"]("qwen2", 5, sizes | {"num_hidden_layers": 6, "vocab_size": 32000})
        make_like_trained(model.eval())
    inputs = (torch.ones(1, 3, dtype=torch.int64), torch.ones(1, 8, dtype=torch.int64), *past)
    caches = [f"past_key_values.{index // 2}.{('key', 'value')[index % 2]}" for index in range(len(past))]
    axes = [{1: "sequence_length"}, {1: "past_sequence_length + sequence_length"}]
    axes += [{2: "past_sequence_length"}] * len(past)
    names = ["input_ids", "attention_mask", *caches]
    dynamic_axes = dict(zip(names, axes, strict=True))
    torch.onnx.export(model, inputs, path, dynamo=False, opset_version=17, input_names=names, dynamic_axes=dynamic_axes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)

    shutil.copy(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"), "silero_vad.onnx")
    for option in ("half", "nms"):
        Path(YOLO("yolo11n.yaml").export(format="onnx", **{option: True})).rename(f"yolo-{option}.onnx")

    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "minilm-optimised.onnx"
    onnxruntime.InferenceSession(minilm, options)
    optimize_model(minilm, "bert", num_heads=12, hidden_size=384).save_model_to_file("minilm-fused.onnx")
    quantiser = MatMulNBitsQuantizer(onnx.load(minilm), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file("minilm-int4.onnx")

    Path("settings.json").write_text(json.dumps(SETTINGS, indent=1))
    export_decoder("decoder.onnx")


if __name__ == "__main__":
    main()
