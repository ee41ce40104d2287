from hwprof.cli.options import JsonOption, WorkdirOption
from hwprof.cli.output import print_json, print_table
from hwprof.workdir import Workdir


def devices(workdir: WorkdirOption = None, as_json: JsonOption = False) -> None:
    """List the kinds of device, and the profiles collected on each.

    Example: hwprof devices
    """
    from hwprof.profiler.kinds import KINDS

    profiles = Workdir(workdir).profiles()
    collected = {name: [profile.name for profile in profiles if profile.kind == name] for name in KINDS}
    if as_json:
        print_json(
            [
                {"name": name, "available": kind.available, "hint": kind.hint, "profiles": collected[name]}
                for name, kind in KINDS.items()
            ]
        )
        return
    rows = [
        (name, "yes" if k.available else "no", ", ".join(collected[name]) or "-", k.hint) for name, k in KINDS.items()
    ]
    print_table(("device", "available", "profiles", ""), rows, "<<<<")
