"""Runs models with ONNX Runtime on the CPU."""

import json
import os
import re
import statistics
import tempfile
from pathlib import Path
from typing import Any, Dict, List

from hwprof_worker import Feed, Model, Runtime, in_sequence, serve, timed_ms
from ort_events import own_microseconds

PROFILED_CALLS = 5
PROFILING_MS = 120.0
# The names of the layout conversions that the optimiser inserts.
CONVERSION = re.compile(r"(ReorderInput|ReorderOutput|Transpose)(_token_\d+)?$")


class OrtModel(Model):
    """The profiler slows calls down and cannot be restarted, so it runs once, to find each kernel's share of a call."""

    def __init__(self, session: Any, feed: Feed, scratch: Any) -> None:
        self.session, self.feed, self.scratch = session, feed, scratch
        self.shares: List[float] = []

    def call(self) -> None:
        self.session.run(None, self.feed)

    def kernels(self) -> List[Dict[str, Any]]:
        self.call()  # The second call, like the first, allocates memory.
        spent_ms = 0.0
        for _ in range(PROFILED_CALLS):
            spent_ms += timed_ms(self)
            if spent_ms > PROFILING_MS:
                break
        with self.scratch:
            events = json.loads(Path(self.session.end_profiling()).read_text(encoding="utf-8"))
        runs: List[List[Dict[str, Any]]] = [[]]
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                runs[-1].append(event)
            elif event["name"] == "model_run":
                runs.append([])
        warm = runs[2:-1]
        times, _ = own_microseconds(warm)
        total = sum(times)
        self.shares = [0.0] + [time / total for time in times] + [0.0]
        names = [re.sub(r"^fused |_kernel_time$", "", event["name"]) for event in warm[0]]
        return in_sequence(self.feed, [([n], "conversion" if CONVERSION.match(n) else "compute") for n in names])

    def kernels_ms(self, calls_ms: List[float]) -> List[float]:
        mean = statistics.mean(calls_ms)
        return [share * mean for share in self.shares]


class Ort(Runtime):
    def __init__(self, settings: Any) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Official builds report usage unless this is set before import.
        import onnxruntime

        self.runtime, self.threads = onnxruntime, settings.threads

    def describe(self) -> Dict[str, Any]:
        return {"runtime": "ONNX Runtime " + self.runtime.__version__}

    def compile(self, path: str, feed: Feed, counters: bool) -> Model:
        options, scratch = self.runtime.SessionOptions(), None
        options.intra_op_num_threads, options.log_severity_level = self.threads, 4
        # Otherwise the threads of the model timed last keep spinning while the next is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if counters:
            scratch = tempfile.TemporaryDirectory(prefix="hwprof-")
            options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch.name, "profile"))
        return OrtModel(self.runtime.InferenceSession(path, options, ["CPUExecutionProvider"]), feed, scratch)


if __name__ == "__main__":
    serve(Ort)
