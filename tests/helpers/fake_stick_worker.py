"""The real NCS2 worker over made-up sticks, which run on the CPU plugin. $FAULT strikes once, at the sixth model."""

import os
import time
from pathlib import Path

import ncs2_worker
from openvino import inference_engine

FAULT = os.environ.get("FAULT")
# This file is made when the fault strikes, so that a restarted worker knows.
STRUCK = Path("struck")
RealCore = inference_engine.IECore


def just_struck(seconds):
    return STRUCK.exists() and time.time() - STRUCK.stat().st_mtime < seconds


class Request:
    def __init__(self, real, faulty):
        self.real = real
        self.faulty = faulty
        self.calls = 0
        self.input_blobs = real.input_blobs
        self.get_perf_counts = real.get_perf_counts

    def infer(self):
        self.calls += 1
        if self.faulty and self.calls == 2:
            STRUCK.touch()
            if FAULT == "hang":
                time.sleep(600)
            if FAULT in ("unplug", "gone"):
                raise RuntimeError("Failed to queue inference: NC_ERROR")
        time.sleep(0.002)  # USB
        self.real.infer()


class Network:
    def __init__(self, real, faulty):
        self.real = real
        self.requests = [Request(real.requests[0], faulty)]

    def get_metric(self, name):
        return {"DEVICE_THERMAL": 90.0 if FAULT == "heat" and just_struck(1.5) else 45.0}[name]


class Core:
    def __init__(self):
        self.real = RealCore()
        self.loads = 0

    def __getattr__(self, name):
        return getattr(self.real, name)

    def get_metric(self, device, name):
        assert (device, name) == ("MYRIAD", "AVAILABLE_DEVICES")
        absent_s = {"unplug": 2, "gone": 600}.get(FAULT, 0)
        return [] if just_struck(absent_s) else ["1.1-ma2480", "1.2-ma2480"]

    def load_network(self, network, device, config, requests):
        self.loads += 1
        faulty = self.loads == 6 and not STRUCK.exists()
        if faulty and FAULT == "memory":
            STRUCK.touch()
            raise RuntimeError("Failed to allocate graph: NC_OUT_OF_MEMORY")
        assert (device, config["PERF_COUNT"]) == ("MYRIAD", "YES")
        for port in [*network.input_info.values(), *network.outputs.values()]:
            assert port.precision != "FP32"
            port.precision = port.precision.replace("FP16", "FP32")
        settings = {"PERF_COUNT": "YES", "CPU_THREADS_NUM": "1", "ENFORCE_BF16": "NO"}
        return Network(self.real.load_network(network, "CPU", settings, requests), faulty)


inference_engine.IECore = Core
ncs2_worker.serve(ncs2_worker.Ncs2)
