"""What a predictor must cover before a search may rely on it."""

import shlex
from random import Random
from typing import Any

from hwprof.errors import InputError
from hwprof.nas.evaluation import Costs
from hwprof.nas.space import Space
from hwprof.predictors.gate import Gate
from hwprof.predictors.pricing import Pricer
from hwprof.profile import IMPORTED

_COVERAGE_SAMPLES = 10


def costs_for(space: Space[Any], pricer: Pricer, gate: Gate) -> Costs:
    """A search would drift to what the predictor wrongly finds cheap, so gaps are refused unless `gate` allows."""
    profile, plain = pricer.parameters.profile, space.to_graph(space.starts()[0])
    if profile.kind == IMPORTED and not gate.allow_unknown:
        samples = (space.to_graph(space.sample(Random(draw))) for draw in range(_COVERAGE_SAMPLES))
        if strange := next((graph for graph in (plain, *samples) if not pricer.covers(graph)), None):
            raise InputError(
                f"Predictor {profile.name!r} does not cover this space: it has no rows for "
                f"{', '.join(pricer.price(strange).unknown_operators) or 'networks of these shapes'}. Collect on the "
                "device, or import measurements of such networks, or pass --force to search on guessed latencies."
            )
    if gate.has_limit and not gate.allow_unknown and (unknown := pricer.price(plain).unknown_operators):
        device = shlex.quote(profile.name)
        raise InputError(
            f"--max-latency cannot be kept, since the table has no rows for {', '.join(unknown)}. "
            f"Run `hwprof collect --device {device} --space stereo`, then `hwprof fit --device {device}`."
        )
    return Costs(pricer.latency_ms, lambda graph: not (gate.has_limit and gate.problems(pricer.price(graph))))
