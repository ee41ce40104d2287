"""The real GPU worker over a made-up card, which computes on the CPU. The third and sixth models lack memory."""

import os
import time
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import torch_runner
import torch_worker


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, later):
        return (later.at - self.at) * 1000


class GraphRunner(torch_runner.GraphRunner):
    made = 0

    def __init__(self, path, device, floats):
        assert (device, torch.backends.cudnn.benchmark) == ("cuda", True)
        assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == ("TF32" in os.environ)
        GraphRunner.made += 1
        if GraphRunner.made in (3, 6):
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 9.00 GiB")
        super().__init__(path, "cpu", floats)


card = SimpleNamespace(name="Made-up GPU", major=8, total_memory=8 << 30, uuid="abc")
replaced = {
    "is_available": lambda: True,
    "device_count": lambda: 2,
    "set_device": lambda index: None,
    "get_device_properties": lambda index: card,
    "synchronize": lambda: None,
    "reset_peak_memory_stats": lambda: None,
    "memory_allocated": lambda: 100,
    "max_memory_allocated": lambda: 300,
    "_sleep": lambda cycles: None,
    "Event": Event,
    "CUDAGraph": lambda: SimpleNamespace(replay=lambda: time.sleep(0.001)),
    "graph": nullcontext,
}
for name, fake in replaced.items():
    assert hasattr(torch.cuda, name)
    setattr(torch.cuda, name, fake)
torch.Tensor.cuda = torch.Tensor.pin_memory = torch.Tensor.clone
torch_runner.GraphRunner = GraphRunner
torch_worker.serve(torch_worker.Torch)
