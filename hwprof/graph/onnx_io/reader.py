"""Reads an ONNX model into a graph."""

from dataclasses import dataclass, replace

import onnx
import onnx.inliner

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.inputs import has_dynamic_sizes, settle_inputs
from hwprof.graph.onnx_io.patterns import recognise_patterns
from hwprof.graph.onnx_io.soundness import require_few_nodes
from hwprof.graph.onnx_io.tail import Tail, split_tail
from hwprof.graph.onnx_io.walk import Walk
from hwprof.graph.sizes import GivenShapes, GivenValues


@dataclass(frozen=True)
class ConvertedModel:
    """An ONNX model as a graph, with what leads back to the file.

    Attributes:
        graph: The network, without any tail.
        notes: A sentence for each thing that had to be assumed.
        producers: The name of the file's node that produces each of its tensors. It also leads from the names that ONNX
            Runtime's profiler gives to unnamed nodes.
        file_tensors: The file's name for each of the graph's tensors.
        tail: The end of the model, if its sizes depend on the data.
        folded_bytes: The size of all the tensors that follow from stored ones alone.
    """

    graph: Graph
    notes: list[str]
    producers: dict[str, str]
    file_tensors: dict[str, str]
    tail: Tail | None = None
    folded_bytes: int = 0


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the model with every call of one of its functions replaced by that function's nodes."""
    require_few_nodes(model)
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"The model's functions are malformed ({error}). Export it again.") from error


def from_onnx(
    model: onnx.ModelProto,
    shapes: GivenShapes | None = None,
    values: GivenValues | None = None,
    *,
    allow_tail: bool = False,
) -> ConvertedModel:
    """Returns a model's graph, or raises `InputError` with the node that cannot be read.

    Args:
        model: The model.
        shapes: The shapes of inputs that have dynamic sizes, or the sizes of their axes, by name.
        values: The values of the inputs on which a size or a branch depends.
        allow_tail: Whether the caller can use the model's body alone, if its end has sizes that depend on the data.
    """
    model = inlined(model)
    inputs, notes = settle_inputs(model, shapes or {}, values)
    walk = Walk(model, inputs, resized=bool(shapes) and has_dynamic_sizes(model))
    graph, tail = split_tail(recognise_patterns(walk.read(), walk.correlation_parts), walk.bounded)
    if tail and not allow_tail:
        raise InputError(
            f"The model ends in {tail.operators[0]}, whose sizes depend on the data. That is not supported here, "
            "though `predict` takes it. Export the model without that end."
        )
    return ConvertedModel(
        graph=replace(graph, unstored_parameters=walk.unstored_parameters(graph)),
        notes=notes + walk.notes(),
        producers=_numbered_names(model) | walk.producers,
        file_tensors=walk.file_tensors(),
        tail=tail,
        folded_bytes=walk.folded_bytes,
    )


def _numbered_names(model: onnx.ModelProto) -> dict[str, str]:
    """Returns our name for each unnamed node, by ONNX Runtime's.

    ONNX Runtime calls such a node by its type and its index, for which it does not count constants.
    """
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    return {
        f"{node.op_type}_{index}": node.output[0] for index, node in enumerate(nodes) if node.output and not node.name
    }
