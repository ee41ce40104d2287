"""Times the networks that a benchmark predicts, by a loop and a rule of its own."""

import os
import sys
import tempfile
import time
from collections import deque
from itertools import cycle
from pathlib import Path

import numpy as np

from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.inputs import array_of, settle_inputs
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.profiler.timing.probe import probe_graph

_BURST_MS = 40
_WITNESS_MS = 12
_FEWEST_CALLS = 4
# As in docs/timing.md. Networks slow down with the witness, so a wider band would time another state.
_FAST_RATIO = 1.10
_LONGEST_S = 900


def time_networks(device, paths, count, level_ms, settings=None):
    """Each network's bursts in the fast state, the share of the time in which the device was slower, and the witness.

    A slow spell can last for minutes. So the probe runs between the bursts as a witness, and a burst counts only if the
    witness was within 10% of the profile's `level_ms` on both sides. That picks the moments, and scales no time. Of a
    network's `count` such bursts, those within 10% of the fastest tenth are kept.

    `settings` has the `shapes` and `values` of the files that need any, by path. A network that hwprof's own driver
    refuses is named, and left out.
    """
    with tempfile.TemporaryDirectory() as scratch:
        probe, probe_file = probe_graph(device.kind.probe_batch), Path(scratch, "probe.onnx")
        probe_file.write_bytes(to_onnx(probe, random_weights(probe)).SerializeToString())
        if device.profile.kind == "litert":
            probe_file = device.kind.write(probe, Path(scratch))
        witness = _burst_of(device, probe_file, _WITNESS_MS)
    burst = {}
    for path in paths:
        try:
            burst[path] = _burst_of(device, path, _BURST_MS, **(settings or {}).get(path, {}))
        except InputError as error:
            print(f"The device refuses {path.stem}: {error}")
    paths = list(burst)
    bursts_ms = {path: [] for path in paths}
    rng, allowed = np.random.default_rng(0), os.sched_getaffinity(0)
    turns = deque(paths[place] for _ in range(count) for place in rng.permutation(len(paths)))
    cores, start, calm_s, calm = cycle(device.cores), time.monotonic(), 0, False
    calm_readings_ms = []
    while turns:
        if (began := time.monotonic()) - start > _LONGEST_S:
            sys.exit("The device was too rarely in its fast state to time the networks. Try again without --collect.")
        if not calm and device.cores:
            os.sched_setaffinity(0, {next(cores)})
        burst_ms = burst[turns[0]]() if calm else None
        calm = (witness_ms := witness()) <= _FAST_RATIO * level_ms
        if calm:
            calm_readings_ms.append(witness_ms)
            calm_s += time.monotonic() - began
        if calm and burst_ms:
            bursts_ms[turns.popleft()].append(burst_ms)
    os.sched_setaffinity(0, allowed)
    fast = {
        path: [ms for ms in times if ms <= _FAST_RATIO * np.percentile(times, 10)] for path, times in bursts_ms.items()
    }
    return fast, 1 - calm_s / (time.monotonic() - start), np.median(calm_readings_ms)


def _burst_of(device, path, span_ms, shapes=None, values=None):
    """A function that calls the network for `span_ms`, and gives the median of the later half of the calls."""
    inputs = settle_inputs(open_model(path), shapes or {}, values)[0]
    runtime = {"cpu": _openvino, "ort": _onnx_runtime}.get(device.profile.kind)
    if path.suffix == ".tflite":
        runtime = _litert
    elif runtime is None or device.profile.precision != "float32":
        model = device.load_user_model(path, inputs)
        return lambda: device.visit(model, span_ms, core=_own_core(device)).median_ms
    rng = np.random.default_rng(0)
    feed = {
        t.name: rng.standard_normal(t.shape).astype(t.dtype) if "float" in t.dtype else np.ones(t.shape, t.dtype)
        for t in inputs
    }
    feed |= {t.name: array_of(t) for t in inputs if t.values}
    call = runtime(path, device.profile.threads, feed)

    def burst():
        calls_ms = []
        while sum(calls_ms) < span_ms or (len(calls_ms) < _FEWEST_CALLS and sum(calls_ms) < 3 * span_ms):
            start = time.perf_counter()
            call(feed)
            calls_ms.append(1000 * (time.perf_counter() - start))
        return np.median(calls_ms[len(calls_ms) // 2 :])

    return burst


def _own_core(device):
    """The core that this process is kept on, for the worker to run on too."""
    cores = os.sched_getaffinity(0)
    return min(cores) if device.cores and len(cores) == 1 else None


def _litert(path, threads, feed):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=path.read_bytes(), num_threads=threads)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def call(feed):
        for details in inputs:
            interpreter.set_tensor(details["index"], feed[details["name"]])
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in outputs]

    return call


def _openvino(path, threads, feed):
    sys.modules["openvino_telemetry"] = None
    import openvino

    config = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    config["ENABLE_CPU_PINNING"] = threads > 1
    core = openvino.Core()
    model = core.read_model(str(path))
    if model.is_dynamic():
        model.reshape({name: list(values.shape) for name, values in feed.items()})
    return core.compile_model(model, "CPU", config).create_infer_request().infer


def _onnx_runtime(path, threads, feed):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)
