from pathlib import Path
from typing import Annotated

from typer import Option

from hwprof.cli.options import JsonOption, ProfileOption, WorkdirOption
from hwprof.cli.output import print_json, say
from hwprof.workdir import Workdir


def export(
    out: Annotated[Path, Option(metavar="FILE.csv", help="The file to write.")],
    device: ProfileOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a profile's rows as CSV.

    Example: hwprof export --device cpu --out cpu.csv
    """
    from hwprof.data.export import export_csv

    rows = export_csv(Workdir(workdir), device, out)
    if as_json:
        print_json({"rows": rows, "out": str(out)})
    else:
        say(f"Wrote {rows} rows to {out}.")
