"""`search`, which joins a predictor, a task and a strategy.

A search checks its options (`engine.options`), reads its inputs and finds its start (`engine.preparation`), and then
trains candidates and sums up (`engine.session`).
"""

from collections.abc import Sequence

from hwprof.budget import Budget, Progress, no_progress, seconds_allowed
from hwprof.data.workdir import PathLike, Workdir
from hwprof.nas.engine.options import SearchOptions, choose_stages, count_workers, transfers_weights
from hwprof.nas.engine.preparation import open_search_journal, prepare_search, stored_settings
from hwprof.nas.engine.session import SearchSession, result_without_start
from hwprof.nas.limits import Limits, parse_count
from hwprof.nas.results.result import SearchResult
from hwprof.nas.tasks.custom.space import SearchSpace
from hwprof.nas.tasks.description import TaskOptions
from hwprof.nas.tasks.registry import choose_task
from hwprof.predictors.gate import Gate
from hwprof.profile import check_name


def search(
    space: str | SearchSpace = "stereo",
    device: PathLike | None = None,
    *,
    data: PathLike | None = None,
    budget: str | float | None = None,
    steps: int | None = None,
    max_latency_ms: float | None = None,
    max_params: str | float | None = None,
    max_macs: str | float | None = None,
    safe: bool = False,
    strategy: str | None = None,
    energy: str | None = None,
    freeze: bool = False,
    from_scratch: bool = False,
    updates: int | None = None,
    refine: str | None = None,
    frame: tuple[int, int] | None = None,
    form: str | None = None,
    disparities: int | None = None,
    patch: int | None = None,
    frames: Sequence[str] = (),
    held_out: Sequence[str] = (),
    disparity_scale: float | None = None,
    seed: int = 0,
    run: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    host: str | None = None,
    env: str | None = None,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> SearchResult:
    """Searches for networks that are accurate, and fast on `device`.

    The journal, each trained network, the result and the plots go to `searches/RUN` in the work folder. An option that
    does not apply to the space is refused.

    Args:
        space: `stereo`, `stereo-paper`, `rcnet`, `rcnet-small`, a `SearchSpace`, or `file.py:name` for one in a file.
        device: The predictor: a profile or its kind of device, a starter, or a predictor file. Default: the work
            folder's only profile.
        data: Stereo pairs, by default one sample pair; or labelled images for a classifier.
        budget: The time for the whole search, in seconds or like `"12m"`. Default: five minutes, or none with `steps`.
        steps: The most candidates to train.
        max_latency_ms: The limit on a network's latency. For stereo it covers everything from two images to the
            refined map.
        max_params: The limit on its learned parameters, as a number or like `"2.4M"`.
        max_macs: The limit on its multiply-adds, written like `max_params`.
        safe: Compares `max_latency_ms` with the top of the 90% interval, or with the disturbed time if that is higher.
        strategy: `halving`, `lahc+sa+tl`, `lahc+sa`, `sa+tl`, `sa`, `lahc`, `random`, `rcas`, `greedy`, `guided` or
            `sweep`. Default: that of a resumed `run`; else `halving` for stereo, `lahc+sa+tl` for the paper's space or
            with `freeze`, `rcas` for classifiers, and `guided` for a `SearchSpace`.
        energy: What to minimise: `error`, or `latency` or `flops` over accuracy. Default: `error`, but `latency` for
            FastStereoNet's strategies on stereo without a limit.
        freeze: Stereo only. Leaves the inherited layers before a mutation untrained.
        from_scratch: Lets no candidate inherit its parent's weights.
        updates: The batches that each candidate trains on. Default: by the budget, or 60 with `steps`.
        refine: Stereo only. The refinement of every candidate: its steps, joined by commas, or `"none"`. Default: the
            search chooses.
        frame: The height and width to predict for and export at. Default: the data's.
        form: Classifiers only. RCNet's strides, `cifar` or `imagenet`. Default: by the image size.
        disparities: Stereo only. The size of the disparity range. Default: 128, or 64 without `data`.
        patch: Stereo only. Searches the paper's space, with this patch size.
        frames: Stereo only. The names of the frames to use. Default: all.
        held_out: Stereo only. The names of the frames to score on. Default: the last quarter.
        disparity_scale: Stereo only. The value of one pixel in the disparity files. Default: by their format.
        seed: Seeds the strategy and the trainings.
        run: The name of the search. One that has a journal goes on from there. Default: the date and time.
        workers: How many candidates to train at once. 0 means one on each core, or on each worker of `scheduler`.
        scheduler: The address of a running Dask scheduler, whose workers then train the candidates.
        force: Searches with an imported predictor that does not cover the space, and lets the doubtful parts of a
            prediction count as predicted.
        host: The machine, as SSH names it, that has the device or the NCS2's compiler.
        env: The Python, environment or OpenVINO installation that has the device's runtime or compiler.
        workdir: The work folder. Default: `$HWPROF_WORKDIR`, or `./hwprof-work`.
        progress: Is called with the fraction done and a line of status.

    Returns:
        The winner, the Pareto front and the counts. Its `best` is None if no trained network meets the limits.

    Raises:
        InputError: If an option, the data or the predictor cannot be used, or `run` was begun with other settings.
        HwprofError: If every candidate failed, or the scheduler or all of its workers were lost.
    """
    clock = Budget(seconds_allowed(budget, steps))
    work = Workdir(workdir)
    limits = Limits(
        gate=Gate(max_latency_ms, safe, allow_unknown=force),
        parameters=parse_count(max_params, "--max-params"),
        macs=parse_count(max_macs, "--max-macs"),
    )
    task_options = TaskOptions(
        data=data,
        frame=frame,
        form=form,
        updates=updates,
        freeze=freeze,
        from_scratch=from_scratch,
        refine=refine,
        disparities=disparities,
        patch=patch,
        frames=frames,
        held_out=held_out,
        disparity_scale=disparity_scale,
    )
    task_kind = choose_task(space, task_options, seed)
    run = None if run is None else check_name(run, "--run")
    strategy = strategy or stored_settings(work, run).get("--strategy")
    stages = choose_stages(
        task_kind, limits, strategy=strategy, energy=energy, seconds=clock.seconds, steps=steps, seed=seed
    )
    options = SearchOptions(
        task_kind=task_kind,
        stages=stages,
        limits=limits,
        updates=updates,
        from_scratch=from_scratch,
        transfers=transfers_weights(stages, from_scratch=from_scratch, freeze=freeze),
        workers=count_workers(workers, scheduler),
        scheduler=scheduler,
        run=run,
        device=device,
        host=host,
        env=env,
    )

    return run_search(options, work, clock, progress)


def run_search(options: SearchOptions, work: Workdir, clock: Budget, progress: Progress) -> SearchResult:
    """Runs a search whose options have been checked."""
    prepared = prepare_search(options, work, clock, progress)
    if not prepared.starts.candidates:
        return result_without_start(prepared)
    with open_search_journal(prepared, work) as journal:
        session = SearchSession(prepared, journal, clock, progress)
        trainings, outcome = session.run()
        return session.finish(trainings, outcome)
