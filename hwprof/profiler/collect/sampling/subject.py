"""Something to time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hwprof.data.records import Record
from hwprof.graph.graph import Tensor


@dataclass(frozen=True)
class Subject:
    """A record without timings. With `file`, the runtime gets the user's own file, fed `inputs`."""

    record: Record
    file: Path | None = None
    inputs: Sequence[Tensor] = ()
    makers: Mapping[str, str] | None = None
