"""What the sampler draws: a graph to time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hwprof.data.records import Record
from hwprof.graph.graph import Tensor


@dataclass(frozen=True)
class SampledGraph:
    """A graph to time.

    Attributes:
        record: The graph and its family, without timings yet.
        file: The user's own file, if the runtime is to get that and not one written from the graph.
        inputs: What that file is fed.
        producers: The name of the node that produces each of that file's tensors.
    """

    record: Record
    file: Path | None = None
    inputs: Sequence[Tensor] = ()
    producers: Mapping[str, str] | None = None
