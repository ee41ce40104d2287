"""Times programs on a Zynq board's engine, through PYNQ."""

import base64
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any, Dict, List

import numpy as np
from hwprof_worker import Feed, Model, Runtime, Unavailable, in_sequence, serve
from zynq_host import BoardError, Engine, HangError, Network, load_network, read_project

LAYER_REPEATS = 3


class ZynqModel(Model):
    def __init__(self, network: Network, feed: Feed) -> None:
        self.network, self.names, self.device_ms = network, list(feed), 0.0
        self.packed = np.ones(sum(port["count"] for port in network.project["inputs"]), "i2")

    def __del__(self) -> None:
        self.network.close()

    def call(self) -> None:
        self.network.write(self.packed)
        self.device_ms = self.network.run()
        self.network.read()

    def after_call(self) -> float:
        return self.device_ms

    def kernels(self) -> List[Dict[str, Any]]:
        return in_sequence(self.names, [(layer["nodes"], "compute") for layer in self.network.project["layers"]])

    def kernels_ms(self, calls_ms: List[float]) -> List[float]:
        """Maps go through DDR, so a layer takes as long alone as in its network."""
        repeats, layers = LAYER_REPEATS if self.device_ms < 20 else 1, range(len(self.network.project["layers"]))
        return [0.0] + [statistics.median(self.network.run(at, 1) for _ in range(repeats)) for at in layers] + [0.0]

    def conditions(self) -> Dict[str, Any]:
        return {"engine": self.network.project["top"], "clock_mhz": self.network.engine.clock_mhz}


class Zynq(Runtime):
    """`settings.files` holds the bitstream, and a small project that must run right before anything is timed."""

    def __init__(self, settings: Any) -> None:
        self.settings, self.scratch = settings, tempfile.TemporaryDirectory(prefix="hwprof-")
        folder = Path(self.scratch.name)
        (folder / "data").mkdir()
        for name, content in settings.files.items():
            (folder / name).write_bytes(base64.b64decode(content))
        try:
            self.engine = Engine(str(folder / "engine.bit"), read_project(folder)["top"])
            load_network(self.engine, folder).close()
        except BoardError as error:
            raise Unavailable(str(error)) from error
        except (OSError, RuntimeError) as error:
            raise Unavailable("PYNQ cannot load the bitstream ({}). Connect as root.".format(error)) from error

    def describe(self) -> Dict[str, Any]:
        return {
            "hardware": "{}, {:g} MHz".format(self.settings.engine, round(self.engine.clock_mhz, 1)),
            "runtime": "{}, PYNQ {}".format(self.settings.runtime, self.engine.pynq.__version__),
            "power_mode": "unknown",
        }

    def compile(self, path: str, feed: Feed, counters: bool) -> Model:
        with np.load(path) as archive:
            project, program = json.loads(archive["project"].tobytes().decode()), archive["program"]
        return ZynqModel(Network(self.engine, project, program), feed)

    def is_fatal(self, error: Exception) -> bool:
        return isinstance(error, HangError)


if __name__ == "__main__":
    serve(Zynq)
