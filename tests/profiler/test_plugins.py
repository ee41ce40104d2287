"""Third parties' devices, found through their entry points."""

import tomllib

import pytest
from support import ROOT, can_be_fitted, collect_until, conv_model, save

EXAMPLE = ROOT / "examples/opencv_device"


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """The example as pip would register it, and a broken plug-in beside it."""
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"[{group}]\n{name} = {value}" for group, entries in groups.items() for name, value in entries.items()]
    record = tmp_path / "site/example-1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: example\nVersion: 1\n")
    (record / "entry_points.txt").write_text("\n".join([*lines, "broken = no_such_package:KIND"]))
    for folder in (EXAMPLE, record.parent):
        monkeypatch.syspath_prepend(folder)


@pytest.mark.slow
def test_the_example_collects_fits_and_predicts(plugins, cli):
    assert collect_until(can_be_fitted, "opencv").profile == "opencv"
    cli("fit")
    (result,) = cli("predict", save(conv_model()), "--json").value
    assert (result["device"], result["kernels"][0]["op"]) == ("opencv", "Conv+Relu")


@pytest.mark.slow
def test_a_broken_plugin_is_named_and_harms_no_other_device(plugins, cli):
    listed = {entry["name"]: entry for entry in cli("devices", "--json").value}
    assert [listed[name]["available"] for name in ("cpu", "opencv", "broken")] == [True, True, False]
    assert "no_such_package:KIND is broken" in listed["broken"]["hint"]
