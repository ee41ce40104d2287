"""`runs`: lists each `collect` and `import` of a work folder, and takes a bad one out of use or back into it."""

from collections.abc import Iterable
from dataclasses import dataclass

from hwprof.data.table import open_table
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError


@dataclass(frozen=True)
class Run:
    """One `collect` or `import`.

    Attributes:
        run: Its number, which `drop` and `restore` take.
        device: The name of its profile.
        started: When it began, in ISO 8601 and UTC.
        rows: The number of timings that it added.
        dropped: Whether it is out of use. Its rows then stay in the table, but nothing reads them, except for those
            that the runs in `kept_by` imported too.
        files: The names of the files that an import read. Empty for a collection.
        kept_by: For a dropped run, the later runs in use that imported some of the same measurements.
    """

    run: int
    device: str
    started: str
    rows: int
    dropped: bool
    files: list[str]
    kept_by: list[int]


def runs(
    device: str | None = None,
    *,
    drop: int | Iterable[int] = (),
    restore: int | Iterable[int] = (),
    workdir: PathLike | None = None,
) -> list[Run]:
    """Lists the runs of a work folder, after dropping or restoring the given ones.

    Dropping deletes nothing. A predictor stays as it is until the next `fit`.

    Args:
        device: A profile, by its name or its kind. By default, all profiles.
        drop: The numbers of the runs to take out of use.
        restore: The numbers of the dropped runs to use again.
        workdir: The work folder. By default `$HWPROF_WORKDIR`, or `./hwprof-work`.

    Returns:
        The runs, oldest first, dropped ones too.

    Raises:
        InputError: If `device` does not name one profile, or a number is not among the listed runs or is in both
            `drop` and `restore`. Nothing has changed then.
        HwprofError: If the table cannot be used.
    """
    folder = Workdir(workdir)
    dropping = _as_set(drop)
    restoring = _as_set(restore)
    if both := dropping & restoring:
        raise InputError(f"Run {min(both)} is given to both --drop and --restore. Choose one.")
    names = [folder.choose_collected(device).name] if device else [profile.name for profile in folder.profiles()]
    known = {run.run for run in _listed(folder, names)}
    if unknown := (dropping | restoring) - known:
        whose = f"Profile {names[0]!r}" if device else str(folder.root)
        raise InputError(f"{whose} has no run {min(unknown)}. `hwprof runs` lists the numbers.")
    if dropping or restoring:
        with open_table(folder.table) as table, table.transaction():
            for run in dropping | restoring:
                table.set_setting(run, "dropped", run in dropping)
    return _listed(folder, names)


def _as_set(numbers: int | Iterable[int]) -> set[int]:
    return {numbers} if isinstance(numbers, int) else set(numbers)


def _listed(folder: Workdir, profiles: list[str]) -> list[Run]:
    if not profiles:
        return []
    with open_table(folder.table) as table:
        rows = table.row_counts()
        found = [
            Run(
                run=run.number,
                device=name,
                started=run.started,
                rows=rows.get(run.number, 0),
                dropped=run.dropped,
                files=run.settings.get("files", []),
                kept_by=table.runs_keeping(run.number) if run.dropped else [],
            )
            for name in profiles
            for run in table.stored_runs(name)
        ]
    return sorted(found, key=lambda run: run.run)
