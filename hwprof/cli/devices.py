from typing import Annotated

from typer import Option

from hwprof.cli.options import EnvOption, HostOption, JsonOption, WorkdirOption
from hwprof.cli.output import print_json, print_table, progress_display, say
from hwprof.data.workdir import Workdir
from hwprof.errors import InputError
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
    from hwprof.profiler.devices.listing import list_devices

    if setup is not None:
        _set_up(setup, host, env, as_json)
        return
    listed = list_devices(Workdir(workdir), host, env)
    if as_json:
        print_json(listed)
        return
    rows = [(d.name, "yes" if d.available else "no", ", ".join(d.profiles) or "-", d.hint) for d in listed]
    print_table(("device", "available", "profiles", ""), rows, "<<<<")
    if imported := [profile.name for profile in Workdir(workdir).profiles() if profile.kind == IMPORTED]:
        say(f"Imported profiles: {', '.join(imported)}.")
    say(f"For `predict` without a device, there are the starter predictors {', '.join(starter_names())}.")


def _set_up(device: str, host: str | None, env: str | None, as_json: bool) -> None:
    from hwprof.profiler.devices.ncs2.setup import UDEV_FILE, set_up

    if device != "ncs2":
        raise InputError(f"Only ncs2 has a set-up, not {device!r}. `hwprof devices` says what the others need.")
    if host:
        raise InputError("hwprof installs nothing on another machine. Install OpenVINO there, and name it with --env.")
    with progress_display("setup") as progress:
        result = set_up(env, progress)
    if as_json:
        print_json(result)
        return
    say(f"{'Built' if result.built else 'Using'} {result.environment}: {result.runtime}.")
    say(f"Licence: {result.licence}")
    say()
    say(f"To use a stick without root, join the group 'users' and put these lines in {UDEV_FILE}:")
    for line in ("", *result.udev_rules, ""):
        say(line)
    say("Then run `sudo udevadm control --reload-rules`, and plug the stick in again.")
