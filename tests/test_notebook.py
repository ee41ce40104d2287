"""PyTorch modules as models, and the notebook in `examples/`."""

import json

import pytest
import torch
from support import ROOT

import hwprof

pytestmark = pytest.mark.slow


def test_the_notebook_goes_from_modules_to_a_table_and_a_plot(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    for cell in json.loads((ROOT / "examples/choose_a_model.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert (names["latencies"].loc["wide"] > names["latencies"].loc["narrow"]).all()
    assert len(names["axes"].patches) == 4
    wide = names["wide"]
    assert {kernel.module for kernel in wide.kernels if kernel.operator == "Conv"} == {"0.0", "1.0", "2.0"}
    assert (wide.passed, "<table>" in wide._repr_html_()) == (False, True)
    assert all(part.training for part in names["models"]["wide"].modules())


def test_a_module_that_cannot_be_exported_is_an_error_with_the_cure(toy):
    layer = torch.nn.Linear(4, 4)
    without_example, wrong_example = hwprof.predict([layer, (layer, torch.zeros(1, 5))], toy)
    assert (without_example.model, "example=" in str(without_example)) == ("Linear 1", True)
    assert "Check `example`" in str(wrong_example)
