"""`fit`: makes a predictor of a profile's rows, whichever sorts it has, and saves it."""

import math
import shlex
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from hwprof.budget import Progress, no_progress
from hwprof.data.outputs import Outputs
from hwprof.data.records import Record
from hwprof.data.table import Table, open_table
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.plots.fit import plot_predicted_against_measured
from hwprof.predictors.file import read_predictor, write_predictor
from hwprof.predictors.fit.adaptation import find_base, remember_base, remembered_base
from hwprof.predictors.fit.fast_rows import FastRows, find_fast_rows
from hwprof.predictors.fit.kernels.fit import FEWEST_COLLECTED, fit_kernels
from hwprof.predictors.fit.networks.fit import FEWEST_NETWORKS, MOST_NETWORKS, fit_sums
from hwprof.predictors.fit.result import BADNESS, Fitted, Outcome
from hwprof.predictors.fit.saved_scores import save_comparison
from hwprof.predictors.model.latency import FittedParameters
from hwprof.profile import IMPORTED, Profile

_MOST_ANCHORS = 200


def fit(
    device: str | None = None,
    *,
    adapt_from: PathLike | None = None,
    out: PathLike | None = None,
    select: str = "mape",
    from_scratch: bool = False,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Fitted:
    """Fits a predictor to a profile. It goes into the work folder, and to `out` if that is given.

    `adapt_from` is a predictor of another device or runtime, which the profile's whole networks then correct.
    The profile remembers it for later fits, until one is `from_scratch`.
    """
    if select not in BADNESS:
        raise InputError(f"Unknown rule {select!r}. Choose --select from: {', '.join(BADNESS)}.")
    if from_scratch and adapt_from is not None:
        raise InputError("--from-scratch uses no other predictor. Give it or --from, not both.")
    folder = Workdir(workdir)
    base = None if adapt_from is None else find_base(folder, adapt_from)
    earlier, outputs = read_predictor(base) if base else None, Outputs("predictor", [base], folder, overwrite)
    if out:
        outputs.check(out)
    try:
        profile = folder.choose_collected(device)
    except InputError as error:
        if adapt_from is None:
            raise
        command = f"hwprof suggest --device {shlex.quote(str(adapt_from))} --out DIR"
        raise InputError(f"{error} To adapt, `{command}` writes the networks to measure and import.") from error
    if base and base.resolve() == folder.predictor(profile.name).resolve():
        raise InputError(f"--from is the predictor of {profile.name!r} itself, which has seen its rows. Leave it out.")
    progress(0, "reading the table")
    with (
        open_table(folder.table) as table,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        threadpool_limits(1),
    ):
        newest, dropped = table.newest_record(profile.name), table.dropped_runs(profile.name)
        contradicting = {key for keys in table.contradictions(profile.name) for key in keys}
        detailed, whole = (
            [key for key in table.timed_keys(profile.name, with_kernels) if key not in contradicting]
            for with_kernels in (True, False)
        )
        if not (earlier or from_scratch):
            earlier = remembered_base(folder, profile.name, corrects_itself=bool(detailed and whole))
        fast = find_fast_rows(table, profile.name, detailed + whole)
        rows = _Stored(table, fast, detailed).calm(), _Stored(table, fast, whole).calm()
        outcome = _with_device_state(_fit_profile(profile, *rows, earlier, select, progress), fast)
    if contradicting:
        outcome = _warned(
            outcome,
            f"{len(contradicting)} times were left out, since others for the same graphs contradict them. "
            "Take the wrong ones out with `hwprof runs --drop`.",
        )
    if earlier and earlier.profile == outcome.parameters.profile:
        outcome = _warned(outcome, "--from is of this very profile. If it saw these rows, the errors are too low.")
    if outcome.parameters.profile.precision != profile.precision:
        outcome = _warned(outcome, "The profile states no precision, so it is taken to be int8, like --from.")
    outcome = replace(outcome, fitted=replace(outcome.fitted, adapted_from=earlier.profile.name if earlier else None))
    parameters = replace(outcome.parameters, newest_record=newest, dropped_runs=dropped, adapted=bool(earlier))
    remember_base(folder, profile.name, earlier)
    write_predictor(parameters, path := folder.predictor(profile.name))
    save_comparison(outcome, folder.comparison(profile.name))
    if out:
        with outputs.writing(path := Path(out)) as draft:
            write_predictor(parameters, draft)
    return replace(outcome.fitted, predictor=str(path), plots=_plot(folder, outcome))


@dataclass(frozen=True)
class _Stored:
    """Records that are read anew for each pass, since a large table's graphs would not fit in memory."""

    table: Table
    fast: FastRows
    keys: Sequence[int]
    int8: bool = False

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Record]:
        records = map(self.fast.undisturbed, self.table.records_at(self.keys))
        return (record.in_int8() if self.int8 else record for record in records)

    def calm(self) -> "_Stored":
        return replace(self, keys=[key for key in self.keys if key not in self.fast.left_out])

    def sample(self, most: int) -> "_Stored":
        return replace(self, keys=sorted(Random(0).sample(self.keys, min(len(self), most))))


def _fit_profile(
    profile: Profile,
    detailed: _Stored,
    whole: _Stored,
    earlier: FittedParameters | None,
    select: str,
    progress: Progress,
) -> Outcome:
    """The `detailed` records, which have kernels' own times, come first. The `whole` ones then correct the result."""
    by_kernels = None
    if detailed and earlier is None:
        by_kernels = fit_kernels(profile, replace(detailed, int8=profile.precision == "int8"), select, progress)
    if by_kernels and not whole:
        return by_kernels
    if profile.kind != IMPORTED and not (earlier or whole):
        raise _too_few(profile)
    sums = whole if by_kernels else replace(whole, keys=sorted([*detailed.keys, *whole.keys]))
    anchors = (record for record in detailed.sample(_MOST_ANCHORS if by_kernels else 0) if not record.lone)
    earlier = by_kernels.parameters if by_kernels else earlier
    if sums and (by_sums := fit_sums(profile, sums.sample(MOST_NETWORKS), earlier, progress, anchors)):
        sampled = f"A random {MOST_NETWORKS:,} of the {len(sums):,} networks were used, which is the limit."
        return _warned(by_sums, sampled) if len(sums) > MOST_NETWORKS else by_sums
    if by_kernels:
        return _warned(by_kernels, f"The networks without kernel times were not used: {FEWEST_NETWORKS} must differ.")
    raise _too_few(profile)


def _with_device_state(outcome: Outcome, fast: FastRows) -> Outcome:
    """Adds what the probe's readings say of the device."""
    uncertainty = outcome.parameters.uncertainty
    parameters = replace(
        outcome.parameters,
        uncertainty=replace(uncertainty, common=math.hypot(uncertainty.common, fast.log_error)),
        fast_level_ms=fast.level_ms,
        disturbance=fast.disturbance,
        of_fast_state=True,
    )
    fitted = replace(
        outcome.fitted,
        disturbed_graphs=len(fast.left_out),
        disturbed_share=fast.disturbance.share if fast.disturbance else 0.0,
        warnings=[*outcome.fitted.warnings, *fast.warnings],
    )
    return replace(outcome, parameters=parameters, fitted=fitted)


def _too_few(profile: Profile) -> InputError:
    problem = f"Profile {profile.name!r} has too few timed networks; fitting needs"
    if profile.kind == IMPORTED:
        return InputError(
            f"{problem} {FEWEST_NETWORKS} that differ, and twenty are better. Import more. Times that contradict each "
            "other do not count, nor those of a run that `hwprof runs` lists as dropped."
        )
    cure = "Run `hwprof collect` again, with a longer --budget and without --like."
    return InputError(f"{problem} {FEWEST_COLLECTED} that differ. {cure}")


def _warned(outcome: Outcome, warning: str) -> Outcome:
    return replace(outcome, fitted=replace(outcome.fitted, warnings=[*outcome.fitted.warnings, warning]))


def _plot(folder: Workdir, outcome: Outcome) -> list[str]:
    fitted = outcome.fitted
    name, scored = fitted.profile, "networks" if fitted.networks else "operators"
    networks = {label.replace("mac_line", "MAC line"): panel for label, panel in outcome.network_panels.items()}
    plots = {folder.plots / f"{name}-networks.png": (networks, f"{name}: held-out {scored}, by regressor")}
    if outcome.kernel_panels:
        title = f"{name}: held-out kernels, {fitted.best} regressor"
        plots[folder.plots / f"{name}-kernels.png"] = outcome.kernel_panels, title
    for path, (panels, title) in plots.items():
        plot_predicted_against_measured(panels, title, fitted.source, path)
    return list(map(str, plots))
