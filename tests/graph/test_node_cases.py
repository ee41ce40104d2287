"""The onnx package's own test models, which are all valid, and come with their results."""

import re
import warnings

import numpy as np
import pytest
from onnx.backend.test.case.node import collect_testcases

from hwprof.errors import InputError
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.walk import MissingValueError
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel

BLAMES_THE_FILE = re.compile("malformed|inconsistent|cycl|damaged|is missing|Check --shape")
NAMES_THE_CAUSE = re.compile("not supported|--value|dynamic sizes")


def read_case(case):
    """Reads a model, with the sizes of its sample inputs, and with the values that hwprof asks for."""
    given = dict(zip((value.name for value in case.model.graph.input), case.data_sets[0][0], strict=False))
    arrays = {name: array for name, array in given.items() if isinstance(array, np.ndarray | np.generic)}
    values = {}
    while True:
        try:
            return from_onnx(case.model, {name: array.shape for name, array in arrays.items()}, values).graph
        except MissingValueError as error:
            asked = re.findall(r"--value (\S+)=", str(error))
            assert not values.keys() >= set(asked)
            values |= {name: arrays[name] for name in asked}


@pytest.mark.slow
def test_each_is_answered_with_its_right_shapes_or_refused_by_name(toy):
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    latency_model = LatencyModel(read_predictor(toy), for_fitting=True)
    faults = []
    answered = 0
    for case in cases:
        try:
            graph = read_case(case)
        except InputError as error:
            if BLAMES_THE_FILE.search(str(error)) or not NAMES_THE_CAUSE.search(str(error)):
                faults.append(f"{case.name}: {error}")
            continue
        answered += 1
        expected = [part for result in case.data_sets[0][1] for part in (result if type(result) is list else [result])]
        shapes = [tuple(result.shape if hasattr(result, "shape") else result.dims) for result in expected]
        # A result that follows from settings alone is no output of the graph.
        found = [tensor.shape for tensor in graph.outputs]
        if found != shapes and (len(found) == len(shapes) or not set(found) <= set(shapes)):
            faults.append(f"{case.name}: {found} in place of {shapes}")
        assert np.isfinite(latency_model.predict(graph).high_ms)
    assert not faults, "\n".join(faults)
    assert answered > 0.75 * len(cases)
