"""Widens a text model's inputs with other tokens.

A thousand sentences use a small part of a vocabulary. The channels that the other words need would look unused, and
be cut first. The original gives the target for any input, so the text need not make sense.
"""

from typing import NamedTuple

import numpy as np

from hwprof.graph.onnx_io.folding import RESHAPES
from hwprof.nas.tasks.shrink.samples.reading import Samples
from hwprof.nas.tasks.shrink.surgery.model import EditableModel, attribute, operator

# A smaller table is one of positions, of token types or of characters.
_FEWEST_WORDS = 1000
# A token that is in this share of the calls is padding or a marker, and stays.
_MARKER_SHARE = 0.9
# The share of the calls that get other tokens, and the largest share of a call's tokens that are replaced.
_MIXED_CALLS_SHARE = 0.75
_MOST_REPLACED_SHARE = 0.6
# The inputs are repeated, with other replacements each time, until there are this many calls.
_CALLS = 8000
_MOST_BYTES = 1 << 28


class TokenInput(NamedTuple):
    """An input whose numbers choose among the `words` rows of an embedding table."""

    name: str
    words: int


def token_inputs(model: EditableModel) -> list[TokenInput]:
    """Returns the inputs that index a large table, each with the rows of its smallest."""
    words: dict[str, int] = {}
    for node in model.nodes:
        if operator(node) == "Gather" and node.input[0] in model.constants and attribute(node, "axis", 0) == 0:
            indices = node.input[1]
            while indices in model.producers and operator(model.producers[indices]) in ("Cast", "Identity", *RESHAPES):
                indices = model.producers[indices].input[0]
            if indices in model.inputs:
                rows = len(model.constants[node.input[0]])
                words[indices] = min(words.get(indices, rows), rows)
    return [TokenInput(name, rows) for name, rows in words.items() if rows >= _FEWEST_WORDS and "position" not in name]


def with_other_tokens(samples: Samples, model: EditableModel) -> Samples:
    """Returns more calls, in most of which some tokens are random. A model without tokens keeps its samples."""
    found = token_inputs(model)
    if not found:
        return samples
    fitting = _MOST_BYTES // sum(values.nbytes for values in samples.inputs.values())
    repeats = max(min(_CALLS // len(samples), fitting), 1)
    inputs = {name: np.concatenate([values] * repeats) for name, values in samples.inputs.items()}
    rng = np.random.default_rng(0)
    for name, words in found:
        tokens = inputs[name].reshape(len(samples) * repeats, -1)
        seen, calls = np.unique(
            np.concatenate([np.unique(call) for call in tokens[: len(samples)]]), return_counts=True
        )
        markers = seen[calls >= _MARKER_SHARE * len(samples)]
        shares = rng.uniform(0, _MOST_REPLACED_SHARE, len(tokens)) * (rng.random(len(tokens)) < _MIXED_CALLS_SHARE)
        is_replaced = (rng.random(tokens.shape) < shares[:, None]) & ~np.isin(tokens, markers)
        tokens[is_replaced] = rng.integers(words, size=is_replaced.sum())
    return Samples(inputs)
