"""`hwprof export`: writes a profile's rows, or a search's journal, as CSV."""

from typing import Annotated

from typer import Option

from hwprof.cli.options import JsonOption, OverwriteOption, ProfileOption, WorkdirOption
from hwprof.cli.output import print_json, say
from hwprof.data.outputs import Outputs
from hwprof.data.workdir import Workdir
from hwprof.errors import InputError


def export(
    out: Annotated[str, Option(metavar="FILE.csv", help="The file to write.")],
    device: ProfileOption = None,
    run: Annotated[str | None, Option(metavar="NAME", help="Write this search's journal instead.")] = None,
    overwrite: OverwriteOption = False,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a profile's rows, or a search's journal, as CSV.

    Example: hwprof export --device cpu --out cpu.csv
    """
    from hwprof.data.export import export_csv
    from hwprof.nas.results.export import export_run

    if device is not None and run is not None:
        raise InputError("A file holds either a profile or a search. Give --device or --run, not both.")
    if not out.lower().endswith(".csv"):
        raise InputError(f"{out} is not the name of a CSV file. Give --out a name ending in .csv.")
    folder = Workdir(workdir)
    output_type = "export" if run is None else "export of a search"
    outputs = Outputs(output_type, inputs=(), workdir=folder, overwrite=overwrite)
    with outputs.writing(out) as draft:
        rows = export_csv(folder, device, draft) if run is None else export_run(folder, run, draft)
    if as_json:
        print_json({"rows": rows, "out": str(out)})
    else:
        say(f"Wrote {rows} rows to {out}.")
