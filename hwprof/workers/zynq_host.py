"""Runs an hwprof project on a Zynq board with PYNQ. Without --input, it checks the test vectors and times them."""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any, Dict, Mapping, Optional

import numpy as np

PROJECT_VERSION = 1
# Byte offsets, as the top function's pragmas fix them.
REGISTERS = {"program": 0x10, "weights": 0x20, "maps_in": 0x30, "maps_out": 0x40, "first": 0x50, "count": 0x60}
CONTROL, START, DONE = 0x00, 1, 2
# The share of an input's values that may lie beyond its scale.
MOST_SATURATED = 0.01


class BoardError(Exception):
    """The message gives the cure."""


class HangError(BoardError):
    """The engine can only be used again after the bitstream is loaded anew."""


def pack(values: np.ndarray, lanes: int) -> np.ndarray:
    """From images, channels, rows and columns to the engine's order, with zeros in the spare lanes."""
    images, channels, rows, columns = values.shape
    padded = np.pad(values.astype("<i2"), [(0, 0), (0, -channels % lanes), (0, 0), (0, 0)], "constant")
    return padded.reshape(images, -1, lanes, rows, columns).transpose(0, 1, 3, 4, 2).ravel()


def unpack(packed: np.ndarray, shape: Any, lanes: int) -> np.ndarray:
    images, channels, rows, columns = shape
    blocks = packed.reshape(images, -1, rows, columns, lanes).transpose(0, 1, 4, 2, 3)
    return blocks.reshape(images, -1, rows, columns)[:, :channels]


class Engine:
    def __init__(self, bitstream: str, top: str) -> None:
        os.environ.setdefault("XILINX_XRT", "/usr")  # PYNQ needs it, and only a login shell sets it.
        import pynq

        self.pynq, self.overlay = pynq, pynq.Overlay(bitstream)
        blocks = [block for block in self.overlay.ip_dict.values() if ":{}:".format(top) in block["type"]]
        if not blocks:
            raise BoardError("{} holds no engine {}. Build it from this project.".format(bitstream, top))
        self.registers = pynq.MMIO(blocks[0]["phys_addr"], blocks[0]["addr_range"])
        self.clock_mhz = float(pynq.Clocks.fclk0_mhz)

    def allocate(self, count: int, dtype: str) -> Any:
        try:
            return self.pynq.allocate((count,), dtype)
        except (MemoryError, RuntimeError) as error:
            size = count * np.dtype(dtype).itemsize / 1e6
            raise BoardError("No {:.0f} MB of contiguous memory are free. Raise `cma=`.".format(size)) from error

    def run(self, program: Any, memory: Any, first: int, count: int, timeout_s: float) -> float:
        """Milliseconds from the start to the end, with one poll's delay."""
        for name in ("program", "weights", "maps_in", "maps_out"):
            address = int((program if name == "program" else memory).physical_address)
            self.registers.write(REGISTERS[name], address & 0xFFFFFFFF)
            self.registers.write(REGISTERS[name] + 4, address >> 32)
        self.registers.write(REGISTERS["first"], first)
        self.registers.write(REGISTERS["count"], count)
        start = time.perf_counter()
        self.registers.write(CONTROL, START)
        while not self.registers.read(CONTROL) & DONE:
            if time.perf_counter() - start > timeout_s:
                raise HangError(
                    "The engine did not finish in {:.0f} s. Build it with a lower --clock.".format(timeout_s)
                )
        return (time.perf_counter() - start) * 1000


class Network:
    """`project` is project.json's content. Without `weights` the results mean nothing, but take as long."""

    def __init__(self, engine: Engine, project: Mapping[str, Any], program: Any, weights: Any = ()) -> None:
        self.engine, self.project = engine, project
        self.program, self.memory = engine.allocate(len(program), "i4"), engine.allocate(project["values"], "i2")
        self.program[:], self.memory[: len(weights)] = program, weights
        self.program.flush()
        self.memory.flush()
        self.empty_ms = 0.0
        self.empty_ms = statistics.median(self.run(0, 0) for _ in range(9))

    def run(self, first: int = 0, count: Optional[int] = None) -> float:
        """The engine's own milliseconds: those of an empty run are taken off."""
        count = len(self.project["layers"]) if count is None else count
        timeout_s = 5 + 20 * self.project["estimate_ms"] / 1000
        return max(self.engine.run(self.program, self.memory, first, count, timeout_s) - self.empty_ms, 1e-6)

    def write(self, packed: np.ndarray) -> None:
        """All inputs, one after another."""
        for port in self.project["inputs"]:
            region = self.memory[port["start"] : port["start"] + port["count"]]
            region[:], packed = packed[: port["count"]], packed[port["count"] :]
            region.flush()

    def read(self) -> np.ndarray:
        regions = [self.memory[port["start"] : port["start"] + port["count"]] for port in self.project["outputs"]]
        for region in regions:
            region.invalidate()
        return np.concatenate([np.asarray(region) for region in regions])

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
        """From float tensors to float tensors, by the model's names and in its shapes."""
        if self.project.get("calibrated") is False:
            raise BoardError("This project is only for timing. Generate it again with `hwprof hls --calibration`.")
        self.write(np.concatenate([self._encoded(port, inputs) for port in self.project["inputs"]]))
        self.run()
        packed, outputs = self.read(), {}
        for port in self.project["outputs"]:
            values, packed = (
                unpack(packed[: port["count"]], port["map"], self.project["lanes"]),
                packed[port["count"] :],
            )
            tensor = values.transpose(port["order"]).reshape(port["shape"])
            outputs[port["name"]] = (tensor * 2.0 ** -port["fraction_bits"]).astype(port["dtype"])
        return outputs

    def _encoded(self, port: Mapping[str, Any], inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        if port["name"] not in inputs or list(inputs[port["name"]].shape) != port["shape"]:
            raise BoardError("Give an input {!r} of shape {}.".format(port["name"], port["shape"]))
        scaled = np.floor(inputs[port["name"]].astype(float) * 2.0 ** port["fraction_bits"] + 0.5)
        if np.mean(np.abs(scaled) > 32768) > MOST_SATURATED:
            problem = "Input {!r} lies far beyond those of the calibration, so it would be clipped."
            raise BoardError(problem.format(port["name"]) + " Scale it like them, or calibrate on inputs like it.")
        scaled = scaled.clip(-32768, 32767)
        values = scaled.reshape([port["map"][axis] for axis in port["order"]]).transpose(np.argsort(port["order"]))
        return pack(values, self.project["lanes"])

    def close(self) -> None:
        self.program.freebuffer()
        self.memory.freebuffer()


def read_project(folder: Path) -> Dict[str, Any]:
    project = json.loads((folder / "project.json").read_text(encoding="utf-8"))
    if project["version"] > PROJECT_VERSION:
        raise BoardError("project.json is newer than this program. Use the host.py that came with it.")
    return project


def load_network(engine: Engine, folder: Path) -> Network:
    """Loads a project, and makes sure that the board gives its test vector's result, bit for bit."""

    def data(name: str, dtype: str = "<i2") -> np.ndarray:
        return np.fromfile(str(folder / "data" / name), dtype)

    network = Network(engine, read_project(folder), data("program.bin", "<i4"), data("weights.bin"))
    network.write(data("input.bin"))
    network.run()
    if not np.array_equal(network.read(), data("expected.bin")):
        raise BoardError("The board's results differ from the test vector's. Build it with a lower --clock.")
    return network


def main() -> None:
    folder = Path(__file__).resolve().parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bitstream", default=str(folder / "engine.bit"), help="with its .hwh beside it")
    parser.add_argument("--input", help="an .npz file with an array for each input")
    parser.add_argument("--output", default="outputs.npz")
    options = parser.parse_args()
    if options.input and Path(options.input).resolve() == Path(options.output).resolve():
        sys.exit("--output would overwrite --input. Choose another name.")
    try:
        engine = Engine(options.bitstream, read_project(folder)["top"])
        network = load_network(engine, folder)
        if options.input:
            outputs: Dict[str, Any] = network(np.load(options.input))
            np.savez(options.output, **outputs)
        latency_ms = statistics.median(network.run() for _ in range(5))
    except ImportError as error:
        sys.exit("{}. Run this on the board, as root, with PYNQ's Python.".format(error))
    except (BoardError, OSError, ValueError) as error:
        sys.exit(str(error))
    print("Bit-exact. {:.3f} ms on the engine, measured at {:g} MHz.".format(latency_ms, engine.clock_mhz))


if __name__ == "__main__":
    main()
