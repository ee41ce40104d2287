"""Shrinks real architectures with random weights, to see that each gives a valid, faster model or a clear refusal.

It needs a `cpu` predictor in the work folder. Random weights leave nothing to agree with, so any agreement will do.
It also rewrites each model with nothing cut, and compares its outputs with the file's.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import onnx

import hwprof
from hwprof.cli.output import print_table
from hwprof.graph.onnx_io.inputs import settle_inputs
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.nas.tasks.shrink.original import Original, open_original
from hwprof.scratch import scratch_folder

# Of the files that real/export.py and real/shipped_files.py write. The exporters take turns.
MODELS = """
classic.dla34-timm224.dynamo classic.dpn68-timm224.torchscript classic.hrnet_w18_small-timm224.dynamo
classic.res2net50_26w_4s-timm224.torchscript classic.resnest14d-timm224.dynamo classic.vovnet39a-timm224.torchscript
mobile.fasternet_t0-timm224.dynamo mobile.fbnetv3_b-timm224.torchscript mobile.ghostnet_100-timm224.dynamo
mobile.inception_next_atto-timm224.torchscript mobile.rexnet_100-timm224.dynamo
dense.retinanet_resnet50_fpn-detector256.torchscript dense.RTDetrForObjectDetection-pixels256.dynamo
dense.YolosForObjectDetection-pixels320.torchscript dense.lraspp_mobilenet_v3_large-segmenter512.dynamo
dense.SegformerForSemanticSegmentation-pixels256.torchscript yolo-nms yolo-half
vision.levit_128s-timm224.dynamo vision.mobilevit_xs-timm224.torchscript vision.pit_ti_224-timm224.dynamo
vision.tiny_vit_5m_224-timm224.torchscript text.albert-text128.dynamo text.convbert-text128.torchscript
text.modernbert-text256.dynamo prefill.olmo2-prefill96.torchscript speech.whisper-whisper3000.dynamo
speech.s3d-video112.torchscript
"""
CALLS = 40
# Every vocabulary has this many tokens.
TOKENS = 500
LIMIT = "85%"
MEASURING_S = 2


def random_inputs(model):
    rng = np.random.default_rng(0)
    inputs = {}
    for number, tensor in enumerate(settle_inputs(model, {})[0]):
        shape = (CALLS, *tensor.shape)
        if "float" in tensor.dtype:
            inputs[tensor.name] = rng.standard_normal(shape, np.float32) * rng.uniform(
                0.2, 2, (CALLS,) + (1,) * len(tensor.shape)
            )
        else:
            inputs[tensor.name] = np.ones(shape) if number else rng.integers(TOKENS, size=shape)
        inputs[tensor.name] = inputs[tensor.name].astype(tensor.dtype)
    return inputs


def rewriting_error(model, call):
    """Returns the largest change that rewriting makes to an output, as a share of that output's largest value."""
    original = Original(model, call, {})
    rewritten = original.cut(original.model, original.uncut, original.kept_units(original.uncut)).to_onnx()
    before, after = (open_session(one, optimise=False).run(None, call) for one in (model, rewritten))
    return max(np.abs(1.0 * old - new).max() / (np.abs(old).max() or 1) for old, new in zip(before, after, strict=True))


def try_model(path, options, scratch):
    model = open_original(path)
    inputs = random_inputs(model)
    call = {name: values[0] for name, values in inputs.items()}
    difference = f"{rewriting_error(model, call):.0e}"
    np.savez(scratch / "inputs.npz", **inputs)
    out = scratch / "small.onnx"
    settings = {"max_latency": LIMIT, "keep_input": True, "min_agreement": 0, "budget": options.budget}
    result = hwprof.shrink(path, "cpu", data=scratch / "inputs.npz", out=out, workdir=options.workdir, **settings)
    if result.folder:
        shutil.rmtree(result.folder)
    if result.problem:
        return difference, "", result.problem
    onnx.checker.check_model(out, full_check=True)
    sessions = [open_session(one) for one in (path, out)]
    ports = [[(port.name, port.shape) for port in (*one.get_inputs(), *one.get_outputs())] for one in sessions]
    assert ports[0] == ports[1], ports
    assert all(np.isfinite(values).all() for values in sessions[1].run(None, call))
    before, after = hwprof.measure([path, out], "cpu", budget=MEASURING_S, workdir=options.workdir)
    return difference, f"{after.latency_ms / before.latency_ms:.1%}", " ".join(result.warnings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", default=MODELS.split())
    parser.add_argument("--budget", default="20")
    parser.add_argument("--workdir")
    options = parser.parse_args()
    rows = []
    files = {path.stem: path for folder in options.folders for path in folder.glob("*.onnx")}
    for path in [files[name] for name in options.models]:
        began = time.monotonic()
        with scratch_folder() as scratch:
            try:
                outcome = try_model(path, options, scratch)
            except hwprof.HwprofError as error:
                outcome = "", "", f"{type(error).__name__}: {error}"
        rows.append((path.stem, f"{time.monotonic() - began:.0f}", *outcome))
        print(*rows[-1], flush=True)
    print_table(("", "seconds", "uncut difference", f"time at {LIMIT}", "refusal or warnings"), rows, "<>>><")


if __name__ == "__main__":
    main()
