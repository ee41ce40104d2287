"""`collect`: opens a device and the table, and fills the one from the other."""

import random
import zlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from hwprof.budget import DEFAULT_BUDGET, Budget, Progress, no_progress, parse_duration
from hwprof.data.table import open_table
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.graph.ops import Shape
from hwprof.profiler.collect.dry_run import compile_planned_graphs
from hwprof.profiler.collect.loop import Collected, Collector
from hwprof.profiler.collect.sampling.sampler import Sampler, Target
from hwprof.profiler.collect.sampling.user_models import read_like_models
from hwprof.profiler.devices.registry import DeviceOptions, open_device
from hwprof.profiler.devices.zynq.collect import collect_without_board, open_source, profile_for
from hwprof.profiler.devices.zynq.kind import PRECISION, ZYNQ
from hwprof.profiler.devices.zynq.target import ZynqOptions, find_target
from hwprof.writing import locked

_RECENT_RECORDS = 100


def collect(
    device: str | None = None,
    *,
    budget: str | float = DEFAULT_BUDGET,
    space: str | None = None,
    like: Iterable[PathLike] = (),
    shapes: Mapping[str, Shape] | None = None,
    name: str | None = None,
    threads: int | None = None,
    precision: str | None = None,
    mode: str | None = None,
    host: str | None = None,
    env: str | None = None,
    board: str | None = None,
    clock_mhz: float | None = None,
    lanes: int | None = None,
    tile: int | None = None,
    bitstream: PathLike | None = None,
    source: str | None = None,
    seed: int | None = None,
    dry_run: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Collected:
    """Profiles a device for `budget`, adding to what the work folder's table already holds.

    With `like`, it times those ONNX files and variations of them. `shapes` gives their dynamic sizes.
    With `dry_run`, it only compiles what such a run would time, and stores nothing.
    The options from `board` to `source` are for zynq.
    """
    clock, folder = Budget(parse_duration(budget)), Workdir(workdir)
    likes = read_like_models(like, shapes or {})
    sampler = Sampler(space, clock.seconds, likes)
    zynq = find_target(device, folder, ZynqOptions(board, clock_mhz, lanes, tile, bitstream, source))
    if zynq and not (bitstream or host):
        unused = {"dry-run": dry_run, "env": env, "mode": mode, "threads": threads not in (None, 1)}
        if given := [option for option, value in unused.items() if value]:
            raise InputError(f"--{given[0]} means nothing for zynq without a board. Leave it out.")
        if precision not in (None, PRECISION):
            raise InputError(f"The engine computes in {PRECISION}. Leave --precision out.")
        timer = open_source(zynq, source, folder)
        sampler.keep_to(ZYNQ.families)
        profile = profile_for(timer, zynq, name)
        return collect_without_board(timer, profile, sampler.families, likes, seed, folder, clock, progress)
    if source not in (None, "measured"):
        raise InputError(f"A board gives measured rows. For --source {source}, leave --bitstream and --host out.")
    options = DeviceOptions(threads, precision, mode, name, host, env, dry_run, Path(bitstream) if bitstream else None)
    with open_device(device, folder, options) as opened:
        profile, kind = opened.profile, opened.kind
        runs, earlier = 0, []
        if folder.table.exists():
            with open_table(folder.table) as table:
                runs, earlier = table.run_count(), [entry[1] for entry in table.records(profile.name, _RECENT_RECORDS)]
        sampler.prepare(
            Target(profile.precision, opened.memory_bytes, kind.ms_per_work, kind.adapt, kind.families), earlier
        )
        seed = runs if seed is None else seed
        if dry_run:
            return compile_planned_graphs(opened, sampler, random.Random(seed), clock, progress)
        with _alone(folder, host):
            for original in (entry.original for entry in likes):
                assert original.file
                opened.unload(opened.load_user_model(original.file, original.inputs))
            with open_table(folder.table) as table:
                settings = {"budget_s": clock.seconds, "families": sampler.families, "seed": seed}
                run = table.start_run(profile, settings)
                return Collector(opened, table, run, sampler, random.Random(seed)).run(clock, progress)


def _alone(folder: Workdir, host: str | None) -> AbstractContextManager[None]:
    """Two collections on one machine would time each other."""
    lock = folder.root / f".collect-{zlib.crc32((host or '').encode()):08x}.lock"
    return locked(lock, f"Another collection is running in {folder.root}, and would disturb this one. Wait for it.")
