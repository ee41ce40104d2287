"""Taking a bad run out of a profile, times that contradict each other, and a profile's adaptation."""

from pathlib import Path

import pytest
from support import conv_model, save, stored

import hwprof
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir

TIMES_MS = {8: 0.4, 16: 0.8, 32: 1.6, 64: 3.2, 96: 4.8}


def table(name, times_ms):
    rows = [f"{save(conv_model(channels=size), f'net{size}.onnx')},{ms}\n" for size, ms in times_ms.items()]
    Path(name).write_text("model,latency_ms\n" + "".join(rows))
    return name


def stored_ms():
    return sorted(record.call.latency_ms for _, record in stored("board"))


def predicted():
    return hwprof.load_predictor("board").predict("net32.onnx")


def test_a_mistyped_time_is_named_left_out_and_dropped(cli):
    first = cli("import", table("typo.csv", TIMES_MS | {32: 160}), "--device", "board").stdout
    assert "Read typo.csv, a table of models with the columns model, latency_ms: 5 times from 0.4 to 160 ms" in first
    (warning,) = hwprof.import_files(table("fixed.csv", TIMES_MS), "board").warnings
    assert "1.6 ms (net32.onnx in line 4 of fixed.csv, run 2) and 160 ms (run 1)" in warning
    assert hwprof.fit().networks == 4
    assert predicted().latency_ms == pytest.approx(1.6, rel=0.1)

    listed = cli("runs", "--drop", 1, "--json").value
    assert [(run["run"], run["device"], run["rows"], run["dropped"]) for run in listed] == [
        (1, "board", 5, True),
        (2, "board", 1, False),
    ]
    assert stored_ms() == list(TIMES_MS.values())  # Those that both files hold stay.
    assert "dropped some" in predicted().warnings[0]
    assert (hwprof.fit().networks, predicted().warnings) == (5, [])

    assert "in use" in cli("runs", "--device", "board", "--restore", 1).stdout
    assert stored_ms() == [*TIMES_MS.values(), 160]


def test_every_run_that_holds_a_wrong_time_is_named(cli):
    hwprof.import_files(table("times.csv", {32: 160}), "board")
    hwprof.import_files(table("times.csv", TIMES_MS | {32: 160}), "board")
    assert "160 ms (run 1 and run 2)" in hwprof.import_files(table("times.csv", TIMES_MS), "board").warnings[0]
    assert "that run 2 imported too are still in use" in cli("runs", "--drop", 1).stdout
    hwprof.runs(drop=2)
    assert stored_ms() == list(TIMES_MS.values())


@pytest.mark.slow
def test_a_profile_is_fitted_again_after_its_import_was_dropped(workdir):
    run = hwprof.import_files(table("times.csv", TIMES_MS), "cpu", merge=True).run
    assert hwprof.fit().best == "rates_and_factors"
    hwprof.runs(drop=run)
    assert hwprof.fit().best != "rates_and_factors"


def test_the_rows_of_a_dropped_run_can_be_imported_again():
    hwprof.import_files(table("times.csv", TIMES_MS), "board")
    hwprof.runs(drop=1)
    assert stored_ms() == []
    assert hwprof.import_files("times.csv", "board").rows == 5


def test_a_dropped_collection_takes_its_probe_readings_with_it(workdir):
    *kept, last = hwprof.runs("cpu", drop=[hwprof.runs()[-1].run])
    assert {run for run, _ in stored()} == {run.run for run in kept}
    with open_table(Workdir().table) as opened:
        assert opened.probe_readings("cpu", kept[0].run)
        assert not opened.probe_readings("cpu", last.run)


@pytest.mark.parametrize(
    "options", ["--drop 3", "--device other --drop 1", "--drop 1 --restore 1", "--drop 1 --drop 9"]
)
def test_a_wrong_number_changes_nothing(options, cli):
    for device in ("board", "other"):
        hwprof.import_files(table("times.csv", TIMES_MS), device)
    cli("runs", *options.split(), status=2)
    assert not any(run.dropped for run in hwprof.runs())


def test_a_profile_remembers_what_it_was_adapted_from(toy):
    hwprof.import_files(table("times.csv", TIMES_MS), "board")
    Path("old.json").write_bytes(toy.read_bytes())
    hwprof.fit(adapt_from="old.json")
    adapted_ms = hwprof.load_predictor().predict("mobilenet-v2").latency_ms
    Path("old.json").unlink()
    again = hwprof.fit()
    assert (hwprof.load_predictor().predict("mobilenet-v2").latency_ms, again.adapted_from) == (adapted_ms, "toy")

    Workdir().base("board").unlink()
    with pytest.raises(hwprof.InputError, match="--from again"):
        hwprof.fit()
    assert [hwprof.fit(from_scratch=True).adapted_from, hwprof.fit().adapted_from] == [None, None]
    with pytest.raises(hwprof.InputError, match="itself"):
        hwprof.fit(adapt_from="board")
