"""The conditions under which latencies were taken."""

import re
from dataclasses import asdict, dataclass

from hwprof.errors import InputError

# The kind of a profile whose rows came from other tools, and what stands for a condition that nobody stated.
IMPORTED = "imported"
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Profile:
    """Rows of different profiles never mix. The host's name is left out, so equal machines share a profile."""

    name: str
    kind: str
    hardware: str
    runtime: str
    precision: str
    threads: int
    power_mode: str
    mode: str = ""
    drops_dead_branches: bool = True

    def differences(self, other: "Profile") -> list[str]:
        theirs = asdict(other)
        return [
            f"{key} {_shown(value)} against {_shown(theirs[key])}"
            for key, value in asdict(self).items()
            if key != "name" and value != theirs[key]
        ]


def _shown(value: object) -> object:
    return "none" if value == "" else value


def check_name(name: str, option: str) -> str:
    """Names of profiles and runs become file names."""
    if not re.fullmatch(r"\w[\w .+-]{0,79}", name):
        raise InputError(f"{option} {name!r} is not usable. Use up to 80 letters, digits, spaces and . + - _")
    return name
