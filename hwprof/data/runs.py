"""`runs`: lists each `collect` and `import` of a work folder, and takes a bad one out of use or back into it."""

from collections.abc import Iterable
from dataclasses import dataclass

from hwprof.data.table import open_table
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError


@dataclass(frozen=True)
class Run:
    """`run` is its number, and `rows` counts the timings that it added. `files` are those of an import.

    The rows of a `dropped` run stay in the table, but nothing reads them, except for those that the later runs in
    `kept_by` imported too.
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
    """The runs of one profile, or of all, oldest first. The runs with the numbers in `drop` and `restore` change first.

    A predictor stays as it is until the next `fit`.
    """
    folder = Workdir(workdir)
    dropping, restoring = ({numbers} if isinstance(numbers, int) else set(numbers) for numbers in (drop, restore))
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
