"""What `--device`, `--board` and the other options mean for zynq: a design, and a source of times."""

from dataclasses import dataclass, replace
from pathlib import Path

from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.hls.design import Design, choose_design, design_of
from hwprof.profile import Profile
from hwprof.profiler.devices.registry import stored_profile
from hwprof.profiler.devices.zynq.kind import KIND, design_in

SOURCES = ("measured", "cosim", "synthesis", "estimate")


@dataclass(frozen=True)
class ZynqOptions:
    board: str | None = None
    clock: float | None = None
    lanes: int | None = None
    tile: int | None = None
    bitstream: PathLike | None = None
    source: str | None = None


@dataclass(frozen=True)
class Target:
    """`stored` is the profile that `--device` named, unless options chose another design."""

    design: Design
    stored: Profile | None


def find_target(device: str | None, workdir: Workdir, options: ZynqOptions) -> Target | None:
    """None for any other kind of device."""
    stored = stored_profile(device, workdir)
    if (stored.kind if stored else device) != KIND:
        if given := [name for name, value in vars(options).items() if value is not None]:
            raise InputError(f"--{given[0]} is for --device zynq. Leave it out, or choose that device.")
        return None
    usual = design_of(stored.hardware) if stored else None
    if options.bitstream:
        built = design_in(Path(options.bitstream))
        if options.clock or _overridden(built, options) != built:
            raise InputError(f"The bitstream sets the design ({built.engine}) and its clock. Leave those options out.")
        return Target(built, stored)
    design = _overridden(usual, options)
    return Target(design, stored if design == usual else None)


def _overridden(usual: Design | None, options: ZynqOptions) -> Design:
    chosen = choose_design(options.board, options.lanes, options.tile, options.clock)
    if usual is None or (options.board and chosen.board != usual.board):
        return chosen
    kept = choose_design(usual.board.name, options.lanes or usual.lanes, options.tile or usual.tile)
    return replace(kept, clock_mhz=options.clock or usual.clock_mhz)
