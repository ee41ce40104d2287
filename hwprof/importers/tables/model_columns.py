"""Finds the graph that a row of a table of models describes."""

import re
from pathlib import Path

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.sizes import parse_shapes
from hwprof.importers.source import Reading
from hwprof.importers.tables.numbers import whole_number
from hwprof.importers.tables.operator_columns import BATCH
from hwprof.importers.tables.sheet import Row, Sheet

MODEL = ("model", "model_path", "model_file", "onnx", "file", "network")
# Columns that state sizes of the input, without saying of which axes.
_SIZE = re.compile(r"resolution|res|imgsz|(img|image|input)_?(size|shape)|height|width|seq(uence)?_?len(gth)?")


class ModelColumns:
    """`names` are the columns that it reads."""

    def __init__(self, sheet: Sheet, reading: Reading) -> None:
        self._folder, self._reading = sheet.path.parent, reading
        self._model = sheet.column(*MODEL) or ""
        self._shape, self._batch = sheet.column("shape", "shapes"), sheet.column(*BATCH)
        self._sizes = [name for name in sheet.columns if _SIZE.fullmatch(name)]
        self.names = {self._model, *filter(None, (self._shape, self._batch)), *self._sizes}

    def label(self, row: Row) -> str:
        return row[self._model]

    def graph(self, row: Row) -> Graph:
        if not row[self._model]:
            raise InputError("It names no model. Give the path of an ONNX file.")
        path = self._folder / Path(row[self._model].replace("\\", "/"))
        entries = re.findall(r"\S[^=]*=\S+|\S+", row[self._shape].lstrip("'")) if self._shape else []
        shapes = parse_shapes(entries) or self._reading.shapes
        batch = whole_number(row[self._batch], self._batch) if self._batch and row[self._batch] else None
        # A row's own shape is how this very model was run, also by a runtime that reshaped it.
        graph = self._reading.model(path, shapes, reshaped=bool(entries), batch=batch).graph
        cure = "Set its sizes in a column named shape, like input=8x3x224x224."
        if batch is not None and (batch,) not in [tensor.shape[:1] for tensor in graph.inputs]:
            raise InputError(f"The model is not at batch {batch}, as the column {self._batch} says. {cure}")
        for column in self._sizes:
            if not _agrees(row[column], graph):
                raise InputError(f"The model's input is not of size {row[column]}, as the column {column} says. {cure}")
        return graph


def _agrees(cell: str, graph: Graph) -> bool:
    """Whether a cell's sizes are those of an input, in any order. Three or more are a whole shape."""
    stated = sorted(map(int, re.findall(r"\d{1,9}", cell)))
    if len(stated) > 2:
        return any(stated in (sorted(tensor.shape), sorted(tensor.shape[1:])) for tensor in graph.inputs)
    # A width such as 0.75 or 2 is a multiplier, and no size.
    is_multiplier = re.fullmatch(r"\d([.,]\d+)?", cell)
    return bool(is_multiplier) or {size for tensor in graph.inputs for size in tensor.shape}.issuperset(stated)
