"""`hwprof runs`: lists the collections and imports of a work folder, and drops or restores them."""

import shlex
from typing import Annotated

from typer import Option

import hwprof
from hwprof.cli.options import JsonOption, WorkdirOption
from hwprof.cli.output import print_json, print_table, say


def runs(
    device: Annotated[str | None, Option(help="A profile, or its kind. Default: all of them.")] = None,
    drop: Annotated[list[int] | None, Option(metavar="N", help="Take this run's rows out of use.")] = None,
    restore: Annotated[list[int] | None, Option(metavar="N", help="Use a dropped run's rows again.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """List each collect and import, and drop a bad one. Dropping deletes nothing.

    Example: hwprof runs --device cpu --drop 3
    """
    listed = hwprof.runs(device, drop=drop or (), restore=restore or (), workdir=workdir)
    if as_json:
        print_json(listed)
        return
    if not listed:
        say("There are no runs yet. Start with `hwprof collect` or `hwprof import`.")
        return
    rows = [
        (
            str(run.run),
            run.device,
            run.started,
            f"{run.rows:,}",
            "dropped" if run.dropped else "in use",
            f"import of {', '.join(run.files)}" if run.files else "collect",
        )
        for run in listed
    ]
    print_table(("run", "device", "started", "rows", "state", "from"), rows, align="><<><<")
    for run in listed:
        if run.kept_by:
            later = " and ".join(f"run {number}" for number in run.kept_by)
            say(f"The rows of run {run.run} that {later} imported too are still in use.")
    changed = {*(drop or ()), *(restore or ())}
    for profile in sorted({run.device for run in listed if run.run in changed}):
        say(f"Next: hwprof fit --device {shlex.quote(profile)}")
