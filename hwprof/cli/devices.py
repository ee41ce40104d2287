"""The `hwprof devices` command."""

from typing import Annotated

from typer import Option

from hwprof.cli.options import EnvOption, HostOption, JsonOption, WorkdirOption
from hwprof.cli.output import print_json, print_table, progress_display, say
from hwprof.data.workdir import Workdir
from hwprof.profile import IMPORTED
from hwprof.starters import starter_names


def devices(
    setup: Annotated[
        str | None, Option(metavar="DEVICE", help="Install what ncs2 needs, or with --env use your own installation.")
    ] = None,
    host: HostOption = None,
    env: EnvOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the kinds of device, and the profiles collected on each.

    Example: hwprof devices --setup ncs2
    """
    if setup is None:
        _list(Workdir(workdir), host, env, as_json)
    else:
        _set_up(setup, host, env, as_json)


def _list(workdir: Workdir, host: str | None, env: str | None, as_json: bool) -> None:
    from hwprof.profiler.devices.listing import list_devices

    listed = list_devices(workdir, host, env)
    if as_json:
        print_json(listed)
        return
    rows = [
        (entry.name, "yes" if entry.available else "no", ", ".join(entry.profiles) or "-", entry.hint)
        for entry in listed
    ]
    print_table(("device", "available", "profiles", ""), rows, "<<<<")
    imported = [profile.name for profile in workdir.profiles() if profile.kind == IMPORTED]
    if imported:
        say(f"Imported profiles: {', '.join(imported)}.")
    say(f"For `predict` without a device, there are the starter predictors {', '.join(starter_names())}.")


def _set_up(device: str, host: str | None, env: str | None, as_json: bool) -> None:
    from hwprof.profiler.devices.listing import set_up_device

    with progress_display("setup") as progress:
        result = set_up_device(device, host, env, progress)
    if as_json:
        print_json(result)
        return
    for line in result.lines():
        say(line)
