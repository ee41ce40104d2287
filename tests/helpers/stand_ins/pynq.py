"""Stands in for PYNQ, with the compiled C as the engine. A "bitstream" is a shared library.

As with a real cache, the engine sees only what was flushed, and the host only what was invalidated.
"""

import ctypes
import os
import re
from pathlib import Path

import numpy as np

__version__ = "0.0"
_BASE, _HIGH = 0xA0000000, 0x8_0000_0000
_ddr, _state = {}, {"next": _HIGH}


class Clocks:
    fclk0_mhz = 187.498125


class Buffer(np.ndarray):
    def __array_finalize__(self, parent):
        self.root = getattr(parent, "root", None)

    @property
    def physical_address(self):
        return self.root[0] + self.ctypes.data - self.root[1]

    def _twin(self):
        start = (self.ctypes.data - self.root[1]) // self.itemsize
        return _ddr[self.root[0]][start : start + self.size]

    def flush(self):
        self._twin()[:] = self

    def invalidate(self):
        self[:] = self._twin()

    def freebuffer(self):
        del _ddr[self.root[0]]


def allocate(shape, dtype):
    buffer = np.zeros(shape, dtype).view(Buffer)
    if buffer.nbytes + sum(block.nbytes for block in _ddr.values()) > int(os.environ.get("STAND_IN_CMA", 1 << 30)):
        raise RuntimeError("Allocate failed")
    buffer.root, _ddr[_state["next"]] = (_state["next"], buffer.ctypes.data), np.full(shape, 77, dtype)
    _state["next"] += (buffer.nbytes // 4096 + 1) * 4096
    return buffer


class Overlay:
    def __init__(self, bitstream):
        handoff = Path(bitstream).with_suffix(".hwh").read_text()
        kind, top = re.search(r'VLNV="(xilinx.com:hls:(\w+):1.0)"', handoff).groups()
        self.ip_dict = {"engine": {"type": kind, "phys_addr": _BASE, "addr_range": 0x10000}}
        _state["engine"] = getattr(ctypes.CDLL(str(Path(bitstream).absolute())), top)
        _state["offsets"] = {name: int(at, 16) for name, at in re.findall(r'NAME="(\w+)" OFFSET="(\w+)"', handoff)}


class MMIO:
    def __init__(self, address, length):
        assert address == _BASE
        self.registers = {0: 4}

    def write(self, offset, value):
        assert type(value) is int and 0 <= value < 1 << 32
        self.registers[offset] = value
        if offset == 0 and value & 1 and not os.environ.get("STAND_IN_HANGS"):
            *ports, first, count = _state["offsets"].values()
            pointers = [_ddr[self.registers[at] | self.registers[at + 4] << 32].ctypes.data for at in ports]
            _state["engine"](*map(ctypes.c_void_p, pointers), self.registers[first], self.registers[count])
            self.registers[0] = 2 | 4

    def read(self, offset):
        value = self.registers[offset]
        self.registers[offset] &= ~2  # Reading clears ap_done.
        return value
