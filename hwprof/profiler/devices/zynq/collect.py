"""`collect --device zynq` without a board."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from hwprof.budget import Budget, Progress
from hwprof.data.records import Record
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir
from hwprof.errors import DeviceError, InputError
from hwprof.hls.amd.vitis import ToolTimeoutError, find_tool
from hwprof.hls.lowering.layers import UnfitError
from hwprof.hls.lowering.lower import supported_start
from hwprof.hls.lowering.plan import Plan, make_plan
from hwprof.hls.timing.recalibration import calibrated_schedule
from hwprof.profile import UNKNOWN, Profile, check_name
from hwprof.profiler.collect.loop import Collected
from hwprof.profiler.collect.sampling import user_models as liked
from hwprof.profiler.collect.sampling.sampler import FAMILIES
from hwprof.profiler.devices.zynq.kind import KIND, PRECISION, RUNTIME
from hwprof.profiler.devices.zynq.sources import Cosimulation, CycleModel, Synthesis
from hwprof.profiler.devices.zynq.target import SOURCES, Target

# The cycle model is quick, and more than this would only slow `fit` down.
MOST_NETWORKS = 500
_SHARES = {"cnn": 0.65, "stereo": 0.35, "rcnet": 1.0, liked.FAMILY: 1.0}
_MOST_FAILURES_IN_A_ROW, _MOST_IDLE_DRAWS = 6, 300
_EXPLANATIONS = {
    "estimate": "These rows are estimates from hwprof's cycle model. For better ones, give --bitstream and --host, or "
    "put Vitis HLS on the PATH.",
    "synthesis": "These rows are from synthesis reports, which assume mean trip counts and an ideal memory.",
    "cosim": "These rows are from co-simulation, which assumes an ideal memory.",
}


def best_source() -> str:
    tool = find_tool()
    return "estimate" if tool is None else "cosim" if tool.cosimulates else "synthesis"


def open_source(target: Target, wanted: str | None, workdir: Workdir) -> CycleModel:
    source, tool = wanted or (target.stored.mode or "measured" if target.stored else best_source()), find_tool()
    if source not in SOURCES:
        raise InputError(f"Unknown --source {source!r}. Choose from: {', '.join(SOURCES)}.")
    if source == "measured":
        raise InputError("Measured rows need a board. Give --bitstream, with --host unless this is the board.")
    if problems := target.design.problems():
        raise UnfitError(problems)
    if source == "estimate":
        return CycleModel(target.design, calibrated_schedule(workdir, target.design))
    if tool is None or (source == "cosim" and not tool.cosimulates):
        raise InputError(f"Rows from {source} need vitis-run, vitis_hls or vivado_hls. Run AMD's settings64.sh first.")
    return (Cosimulation if source == "cosim" else Synthesis)(target.design, tool, workdir.root / "hls-cache")


def profile_for(source: CycleModel, target: Target, name: str | None) -> Profile:
    """Each source has a profile of its own, and so has a recalibrated model."""
    basis, design = source.schedule.basis, source.design
    runtime = RUNTIME + f", recalibrated on {basis} (fit {zlib.crc32(repr(source.schedule).encode()):08x})" * bool(
        basis
    )
    default = f"{KIND}-{design.variant}-{source.name}" + "-recalibrated" * bool(basis)
    profile = Profile(default, KIND, design.hardware, runtime, PRECISION, 1, UNKNOWN, source.name)
    if target.stored and target.stored.mode == source.name:
        name = name or target.stored.name
    return replace(profile, name=check_name(name or default, "--name"))


def collect_without_board(
    source: CycleModel, profile: Profile, families: Sequence[str], likes: Sequence[liked.LikeModel], seed: int | None,
    workdir: Workdir, clock: Budget, progress: Progress,
) -> Collected:  # fmt: skip
    for like in likes:
        make_plan(like.original.record.graph, source.design)
    timed: list[tuple[int, bool]] = []
    failures: list[str] = []
    with open_table(workdir.table) as table:
        seed, run, in_a_row = table.run_count() if seed is None else seed, None, 0
        for record, plan in _draws(source, families, likes, Random(seed)):
            if len(timed) >= MOST_NETWORKS or in_a_row >= _MOST_FAILURES_IN_A_ROW or (clock.left <= 0 and run):
                break
            try:
                record, in_a_row = source.time(record, plan, clock), 0
                timed.append((record.rows, record.lone))
            except DeviceError as error:
                failures.append(str(error))
                if isinstance(error, ToolTimeoutError) and clock.left <= 0:
                    failures[-1:] = [] if timed else [f"{error} Give a --budget of hours, or --source estimate."]
                    break
                record, in_a_row = replace(record, error=str(error), source=source.name), in_a_row + 1
            run = run or table.start_run(profile, {"budget_s": clock.seconds, "families": families, "seed": seed})
            with table.transaction():
                table.save(run, record)
            progress(max(clock.fraction, len(timed) / MOST_NETWORKS), f"{len(timed)} graphs, by {source.name}")
    if not timed:
        reason = failures[-1] if failures else "No layer is small enough. Use --source estimate, or smaller models."
        raise DeviceError(f"No graph could be timed by {source.name}. {reason}")
    lone, warnings = sum(is_lone for _, is_lone in timed), [_EXPLANATIONS[source.name], *source.warnings]
    warnings += [f"`hwprof export` lists each failure. The last: {failure}" for failure in failures[-1:]]
    rows = sum(count for count, _ in timed)
    return Collected(profile.name, rows, len(failures), len(timed) - lone, lone, source.name, warnings)


def _draws(
    source: CycleModel, families: Sequence[str], likes: Sequence[liked.LikeModel], rng: Random
) -> Iterator[tuple[Record, Plan]]:
    idle = 0
    while (idle := idle + 1) < _MOST_IDLE_DRAWS:
        (family,) = rng.choices(families, [_SHARES[family] for family in families])
        drawn = rng.choice(likes).draw(rng).record.graph if family == liked.FAMILY else FAMILIES[family][0](rng)
        if (graph := supported_start(drawn)) is None:
            continue
        try:
            plan = make_plan(graph, source.design)
            if chosen := source.choose(Record(graph, family, lone=False), plan, rng):
                idle = 0
                yield chosen, make_plan(chosen.graph, source.design) if chosen.lone else plan
        except UnfitError:
            continue
