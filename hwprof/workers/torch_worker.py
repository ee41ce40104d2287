"""Times hwprof's graph on an NVIDIA GPU through PyTorch and cuDNN. The unit is a card's number, or CPU."""

import statistics
import time
from typing import Any, Dict, List, Optional

import numpy as np
from hwprof_worker import BadSetting, Feed, Model, Runtime, Unavailable, in_sequence, serve
from nvidia_smi import Card

# cuDNN tries its algorithms in the first call of each shape, and the allocator settles in the next.
WARM_UPS = 3
# The queue holds about a thousand entries, and a step may need several.
STEPS_AHEAD = 100
FASTEST_CLOCK_KHZ = 3e6
LEAST_MS = 1e-4


class TorchModel(Model):
    """On the CPU back end, where a step has ended when it returns."""

    def __init__(self, runner: Any, feed: Feed) -> None:
        self.runner = runner
        self.inputs = [runner.convert(feed[name]) for name in runner.inputs]

    def call(self) -> None:
        self.runner.run(self.inputs)

    def kernels(self) -> List[Dict[str, Any]]:
        return in_sequence(self.runner.inputs, [([step[0]], "compute") for step in self.runner.steps])

    def kernels_ms(self, calls_ms: List[float]) -> List[float]:
        return self.host_shares(statistics.mean(calls_ms))

    def host_shares(self, total_ms: float) -> List[float]:
        """Splits a time as the host's clock splits one more run."""
        marks: List[float] = []
        self.runner.run(self.inputs, lambda: marks.append(time.perf_counter()))
        spans = np.diff([*marks, time.perf_counter()])
        return [0.0, *(spans * total_ms / spans.sum()).tolist(), 0.0]


class CudaModel(TorchModel):
    """A call copies the inputs up from pinned memory, runs, and copies the outputs down."""

    def __init__(self, torch: Any, runner: Any, feed: Feed, card: Card, as_graph: bool) -> None:
        super().__init__(runner, feed)
        self.cuda, self.card = torch.cuda, card
        self.sent = [tensor.pin_memory() for tensor in self.inputs]
        self.inputs = [tensor.cuda() for tensor in self.sent]
        self.start, self.end = self.event(), self.event()
        self.queueing_ms: List[float] = []
        self.running_ms: List[float] = []
        self.graph = None
        for _ in range(WARM_UPS):
            self.cuda.synchronize()
            began = time.perf_counter()
            outputs = runner.run(self.inputs)
            self.step_ms = (time.perf_counter() - began) * 1000 / max(len(runner.steps), 1)
        self.cuda.synchronize()
        self.received = [tensor.cpu().pin_memory() for tensor in outputs]
        if as_graph:
            self.graph = self.cuda.CUDAGraph()
            with self.cuda.graph(self.graph):
                self.outputs = runner.run(self.inputs)

    def event(self) -> Any:
        return self.cuda.Event(enable_timing=True)

    def call(self) -> None:
        for target, source in zip(self.inputs, self.sent):
            target.copy_(source)
        self.start.record()
        began = time.perf_counter()
        if self.graph:
            self.graph.replay()
        outputs = self.outputs if self.graph else self.runner.run(self.inputs)
        self.queued_in_ms = (time.perf_counter() - began) * 1000
        self.end.record()
        for target, source in zip(self.received, outputs):
            target.copy_(source, non_blocking=True)
        self.cuda.synchronize()

    def after_call(self) -> Optional[float]:
        self.queueing_ms.append(self.queued_in_ms)
        self.running_ms.append(self.start.elapsed_time(self.end))
        return self.running_ms[-1]

    def start_counting(self) -> None:
        self.queueing_ms, self.running_ms = [], []

    def kernels_ms(self, calls_ms: List[float]) -> List[float]:
        """An event between two kernels takes time itself. A run without such events shows how much."""
        spans = np.array(self.spans_ms(every=1))
        total = statistics.median(self.running_ms) if self.graph else sum(self.spans_ms(every=STEPS_AHEAD))
        return [0.0, *without_overhead(spans, total).tolist(), 0.0]

    def spans_ms(self, every: int) -> List[float]:
        """The GPU's time for `every` so many steps. It is kept waiting until they are queued, so it never idles."""
        events: List[List[Any]] = []
        steps = iter(range(len(self.runner.steps)))
        ahead_ms = 1 + 2 * min(len(self.runner.steps), STEPS_AHEAD) * (self.step_ms + 0.01)

        def mark() -> None:
            events[-1].append(self.event())
            events[-1][-1].record()

        def before_step() -> None:
            index = next(steps)
            if index and index % every == 0:
                mark()
            if index % STEPS_AHEAD == 0:
                self.cuda.synchronize()
                self.cuda._sleep(int(ahead_ms * FASTEST_CLOCK_KHZ))
                events.append([])
                mark()

        self.runner.run(self.inputs, before_step)
        mark()
        self.cuda.synchronize()
        return [first.elapsed_time(second) for run in events for first, second in zip(run, run[1:])]

    def launches_ms(self) -> List[float]:
        if self.graph:
            return []
        shares = self.host_shares(statistics.median(self.queueing_ms))
        self.cuda.synchronize()
        return shares

    def conditions(self) -> Dict[str, Any]:
        return self.card.conditions()


def without_overhead(spans_ms: np.ndarray, total_ms: float) -> np.ndarray:
    """Takes the same time off every span, and none below `LEAST_MS`, so that they add up to `total_ms`."""
    largest_first = np.sort(spans_ms)[::-1]
    cuts = (np.cumsum(largest_first) - total_ms) / np.arange(1, len(spans_ms) + 1)
    return np.maximum(spans_ms - cuts.max(), LEAST_MS)


class Torch(Runtime):
    def __init__(self, settings: Any) -> None:
        import torch

        self.torch, self.settings, self.on_cpu = torch, settings, settings.unit == "CPU"
        torch.set_grad_enabled(False)
        torch.set_num_threads(settings.threads)
        if self.on_cpu:
            return
        count, index = torch.cuda.device_count(), int(settings.unit or 0)
        if not torch.cuda.is_available():
            cure = "Check the driver with nvidia-smi" if torch.version.cuda else "Install a CUDA build of PyTorch"
            raise Unavailable("PyTorch {} finds no NVIDIA GPU. {}.".format(torch.__version__, cure))
        if index >= count:
            raise BadSetting("There is no GPU {}. Choose --device from gpu:0 to gpu:{}.".format(index, count - 1))
        torch.cuda.set_device(index)
        self.properties = torch.cuda.get_device_properties(index)
        if settings.precision == "tf32" and self.properties.major < 8:
            raise BadSetting("The {} has no TF32. Use --precision float32.".format(self.properties.name))
        # Left alone, cuDNN would use TF32 for float32 convolutions.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = settings.precision == "tf32"
        torch.backends.cudnn.benchmark = True
        uuid = getattr(self.properties, "uuid", None)
        self.card = Card("GPU-{}".format(uuid) if uuid else str(index))

    def describe(self) -> Dict[str, Any]:
        torch = self.torch
        version = "PyTorch " + torch.__version__.partition("+")[0]
        if self.on_cpu:
            return {"runtime": version + " CPU back end"}
        return {
            "runtime": "{}, CUDA {}, cuDNN {}".format(version, torch.version.cuda, torch.backends.cudnn.version()),
            "hardware": self.properties.name,
            "power_mode": self.card.power_mode(),
            "memory_bytes": self.properties.total_memory,
            "units": [str(index) for index in range(torch.cuda.device_count())],
        }

    def compile(self, path: str, feed: Feed, counters: bool) -> Model:
        from torch_runner import Runner

        floats = self.torch.float16 if self.settings.precision == "float16" else self.torch.float32
        if self.on_cpu:
            return TorchModel(Runner(path, "cpu", floats), feed)
        return CudaModel(self.torch, Runner(path, "cuda", floats), feed, self.card, self.settings.mode == "graph")

    def is_fatal(self, error: Exception) -> bool:
        """PyTorch recovers from its own "CUDA out of memory", but an error of CUDA itself spoils the process."""
        return any(text in str(error) for text in ("CUDA error", "CUDNN_STATUS", "CUBLAS_STATUS"))


if __name__ == "__main__":
    serve(Torch)
