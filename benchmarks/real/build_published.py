"""Makes hwprof/zoo/published.tsv.xz from the files of `export.py drawn`. Only operators and shapes go into it."""

import argparse
import lzma
from dataclasses import replace
from pathlib import Path

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.writer import can_write
from hwprof.graph.serialize import graph_to_json
from hwprof.zoo.published import FILE

# Looking up a token takes no longer in a larger table, whose random weights would only take time to write.
_MOST_EMBEDDINGS = 512


def compact(graph):
    """Returns the graph with short names, and with small embedding tables."""
    builder = GraphBuilder()
    consumers = graph.consumers()
    tensors = {t.name: builder.input(f"input{index}", t.shape, t.dtype) for index, t in enumerate(graph.inputs)}
    for node in graph.nodes:
        op = node.op
        is_table = all(r.op == ops.Gather(axis=0) and r.inputs[0] == node.output for r in consumers[node.name])
        if isinstance(op, ops.Constant) and is_table:
            op = replace(op, shape=(min(op.shape[0], _MOST_EMBEDDINGS), *op.shape[1:]))
        tensors[node.name] = builder.add(op, *(tensors[tensor.name] for tensor in node.inputs))
    return builder.build(*(tensors[tensor.name] for tensor in graph.outputs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    lines = []
    for path in sorted(parser.parse_args().folder.glob("*.onnx")):
        group, name, _ = path.stem.split(".")
        graph = from_onnx(open_model(path)).graph.without_dead_nodes()
        if unwritten := {node.op.label for node in graph.nodes if not can_write(node.op)}:
            print(f"{path.name} is left out, since hwprof cannot write {', '.join(sorted(unwritten))}.")
            continue
        lines.append(f"{group}\t{name}\t{graph_to_json(compact(graph))}\n")
    lines = list(dict.fromkeys(lines))
    FILE.write_bytes(lzma.compress("".join(lines).encode(), preset=9 | lzma.PRESET_EXTREME))
    print(f"{len(lines)} graphs, in {FILE.stat().st_size / 1000:.0f} kB.")


if __name__ == "__main__":
    main()
