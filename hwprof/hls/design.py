"""The boards, and the size of the engine that is built for one."""

import re
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from hwprof.errors import InputError

# A bitstream runs only programs of its own revision, so any change to the descriptors or the C needs a new one.
REVISION = 1
DEFAULT_BOARD = "zcu104"
LANES = (32, 16, 8, 4)
MOST_TILE = 16384
CURVE_SEGMENTS = 512
BURST_BEATS, OUTSTANDING_BURSTS = 256, 4
# A fuller chip rarely meets its clock.
_COMFORTABLE_SHARE = 0.85
_ADDRESS_DSPS = 32
_CLOCKS_MHZ = (10, 333)
_BRAM_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4))
_TOP = re.compile(r"hwprof(\d+)_([a-z0-9_]+?)_l(\d+)_t(\d+)")
_HARDWARE = re.compile(r"(\S+), (\d+) lanes, tile (\d+), ([\d.]+) MHz")


class Board(NamedTuple):
    """`memory_bytes` is the most that Linux can spare as one block. The rates are what we assume DDR sustains."""

    name: str
    part: str
    board_files: str
    dsp: int
    bram_18k: int
    memory_bytes: int
    clock_mhz: float
    port_bits: int
    port_bytes_per_s: float
    ddr_bytes_per_s: float


BOARDS = {
    board.name: board
    for board in (
        Board("zcu104", "xczu7ev-ffvc1156-2-e", "zcu104", 1728, 624, 1 << 30, 200, 128, 3.2e9, 8e9),
        Board("zcu102", "xczu9eg-ffvb1156-2-e", "zcu102", 2520, 1824, 1 << 30, 200, 128, 3.2e9, 8e9),
        Board("kv260", "xck26-sfvc784-2LV-c", "kv260_som", 1248, 288, 1 << 30, 200, 128, 3.2e9, 8e9),
        Board("pynq-z2", "xc7z020clg400-1", "pynq-z2", 220, 280, 1 << 28, 100, 64, 1.2e9, 1.3e9),
        Board("zc706", "xc7z045ffg900-2", "zc706", 900, 1090, 1 << 29, 150, 64, 1.2e9, 2.5e9),
    )
}


@dataclass(frozen=True)
class Design:
    """A vector holds `lanes` channels of one pixel, and a tile at most `tile` pixels."""

    board: Board
    lanes: int
    tile: int
    clock_mhz: float

    @property
    def top(self) -> str:
        """The top function's name, by which a bitstream or a report tells its design."""
        return f"hwprof{REVISION}_{self.board.name.replace('-', '_')}_l{self.lanes}_t{self.tile}"

    @property
    def engine(self) -> str:
        return f"{self.board.name.upper()}, {self.lanes} lanes, tile {self.tile}"

    @property
    def hardware(self) -> str:
        return f"{self.engine}, {self.clock_mhz:g} MHz"

    @property
    def variant(self) -> str:
        """The board and what was overridden, for a profile's name."""
        usual = choose_design(self.board.name)
        resized = (self.lanes, self.tile) != (usual.lanes, usual.tile)
        clock = f"-{self.clock_mhz:g}MHz" * (self.clock_mhz != usual.clock_mhz)
        return self.board.name + f"-{self.lanes}x{self.tile}" * resized + clock

    @property
    def patch(self) -> int:
        """The most input pixels that a tile reads at once."""
        return 2 * self.tile

    @property
    def beat_lanes(self) -> int:
        return min(self.lanes, self.board.port_bits // 16)

    @property
    def vector_beats(self) -> int:
        return self.lanes // self.beat_lanes

    @property
    def multipliers(self) -> int:
        return self.lanes * (self.lanes + 1)

    @property
    def dsp(self) -> int:
        return self.multipliers + self.lanes + _ADDRESS_DSPS

    @property
    def bram_18k(self) -> int:
        doubled = _brams(self.patch, 16) + 2 * _brams(self.tile, 16)
        lane = 2 * doubled + _brams(self.tile, 64) + _brams(CURVE_SEGMENTS, 32)
        queue = BURST_BEATS * OUTSTANDING_BURSTS
        return self.lanes * lane + 3 * _brams(queue, 16 * self.beat_lanes) + _brams(queue, 32)

    def blocks(self, channels: int) -> int:
        return -(-channels // self.lanes)

    def milliseconds(self, cycles: float) -> float:
        return cycles / self.clock_mhz / 1000

    def problems(self) -> list[str]:
        needs = (
            ("DSPs", self.dsp, self.board.dsp, "--lanes"),
            ("BRAM_18K blocks", self.bram_18k, self.board.bram_18k, "--lanes or --tile"),
        )
        return [
            f"The design needs {needed} {what}, and the {self.board.name} has {there}. Lower {options}."
            for what, needed, there, options in needs
            if needed > there
        ]


def choose_design(
    board: str | None = None, lanes: int | None = None, tile: int | None = None, clock_mhz: float | None = None
) -> Design:
    """What is not given is as large as fits in comfort."""
    boards = {_spelling(name): found for name, found in BOARDS.items()}
    if (chosen := boards.get(_spelling(board or DEFAULT_BOARD))) is None:
        raise InputError(f"Unknown board {board!r}. Choose --board from: {', '.join(BOARDS)}.")
    if lanes is not None and lanes not in LANES:
        raise InputError(f"--lanes must be one of {', '.join(map(str, sorted(LANES)))}.")
    least_tile = 2 * (lanes or min(LANES))
    if tile is not None and not least_tile <= tile <= MOST_TILE:
        raise InputError(f"--tile must be from {least_tile} to {MOST_TILE} pixels.")
    if clock_mhz is not None and not _CLOCKS_MHZ[0] <= clock_mhz <= _CLOCKS_MHZ[1]:
        raise InputError(f"--clock must be from {_CLOCKS_MHZ[0]} to {_CLOCKS_MHZ[1]} MHz.")
    designs = [
        Design(chosen, width, size, clock_mhz or chosen.clock_mhz)
        for width in ([lanes] if lanes else LANES)
        for size in ([tile] if tile else (1024, 512))
        if size >= 2 * width
    ]
    roomy = (d for d in designs if max(d.dsp / chosen.dsp, d.bram_18k / chosen.bram_18k) <= _COMFORTABLE_SHARE)
    return next(roomy, designs[-1])


def design_named_in(text: str) -> Design | None:
    """The design whose top function a text names, at its board's usual clock."""
    match = _TOP.search(text)
    if match and int(match[1]) != REVISION:
        raise InputError(f"{match[0]} is another revision of the engine. Build it again with `hwprof hls`.")
    return choose_design(match[2], int(match[3]), int(match[4])) if match else None


def design_of(hardware: str) -> Design:
    """The inverse of `Design.hardware`."""
    if not (match := _HARDWARE.fullmatch(hardware)):
        raise InputError(f"The profile's hardware, {hardware!r}, names no engine. Collect it again.")
    return choose_design(match[1], int(match[2]), int(match[3]), float(match[4]))


def _spelling(board: str) -> str:
    return re.sub(r"[-_ ]", "", board.lower())


def _brams(depth: int, bits: int) -> int:
    return min(ceil(depth / rows) * ceil(bits / width) for rows, width in _BRAM_SHAPES)
