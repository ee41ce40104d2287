"""What `collect` stores, and how it goes on after a fault."""

import csv
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import HELPERS, collect_until, read, recovered, stored
from two_speed_device import Machine

import hwprof
from hwprof.budget import parse_duration
from hwprof.data.records import KernelRecord, Record, Timing
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir
from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.counter_map import CounterMap
from hwprof.profile import Profile
from hwprof.profiler.collect import pool
from hwprof.profiler.devices.registry import KINDS, open_device

PROFILE = Profile("lab", "cpu", "some CPU", "some runtime", "float32", 1, "unknown")


def exported(cli, *options):
    count = cli("export", "--out", "rows.csv", "--json", *options).value["rows"]
    with Path("rows.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == count
    return rows


def test_the_table_has_all_three_kinds_of_row_with_raw_timings(workdir, cli):
    rows = exported(cli)
    assert {row["scope"] for row in rows} == {"whole", "in_network", "alone"}
    assert {row["family"] for row in rows} >= {"cnn", "stereo"}
    assert {"Conv+Relu", "Correlation", "ArgMax"} <= {row["op"] for row in rows}
    assert all(row["source"] == "measured" and float(row["latency_ms"]) > 0 and row["samples_ms"] for row in rows)
    assert max(len(record.visited_at) for _, record in stored()) >= 2


def test_a_collection_stores_all_three_kinds_of_row_with_every_visit(monkeypatch, cli):
    Machine(monkeypatch)
    collected = hwprof.collect("lab", budget=8, seed=0)
    rows = exported(cli)
    assert (len(rows), {row["scope"] for row in rows}) == (collected.rows, {"whole", "in_network", "alone"})
    assert all(row["source"] == "measured" and float(row["latency_ms"]) > 0 and row["samples_ms"] for row in rows)
    assert max(len(record.visited_at) for _, record in stored()) >= 2


@pytest.mark.parametrize("space", ["stereo", "rcnet"])
@pytest.mark.slow
def test_a_second_run_adds_new_graphs(space, cli):
    hwprof.collect("cpu", budget=0.1)
    before = exported(cli)
    added = cli("collect", "--budget", "1s", "--space", space, "--json").value
    after = exported(cli)
    assert (added["rows"], added["failed"], added["source"]) == (len(after) - len(before), 0, "measured")
    assert after[: len(before)] == before
    assert {row["family"] for row in after[len(before) :]} == {space}


@pytest.mark.parametrize(("fault", "reason"), [("crash", "last words"), ("hang", "no answer"), ("error", "memory")])
@pytest.mark.slow
def test_a_fault_becomes_a_row_with_its_reason_and_collection_goes_on(fault, reason, monkeypatch):
    monkeypatch.setattr(pool, "_LONGEST_LOAD_TIMEOUT_S", 5)
    monkeypatch.setenv("FAULT", fault)
    monkeypatch.setitem(KINDS, "cpu", replace(KINDS["cpu"], script=HELPERS.joinpath("fake_worker.py")))
    assert collect_until(recovered, "cpu").failed == 1
    (failure,) = [record for _, record in stored() if record.error]
    assert reason in failure.error
    assert failure.call is None


def test_a_dry_run_stores_nothing(cli):
    result = cli("collect", "--device", "ort", "--dry-run", "--budget", 0.5, "--json").value
    assert (result["rows"], result["failed"], result["source"]) == (0, 0, "estimate")
    assert result["planned"] == result["networks"] + result["lone_kernels"] > 0
    assert not Path("hwprof-work").exists()


def test_an_interrupted_collection_keeps_its_rows():
    def interrupt(fraction, status):
        if stored():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hwprof.collect("cpu", progress=interrupt)
    assert stored()[0][1].call.latency_ms > 0


def test_other_settings_make_another_profile_and_never_mix(workdir, cli):
    assert hwprof.collect("cpu", threads=2, budget=0.1).profile == "cpu-2threads"
    assert "threads 1 against 2" in cli("collect", "--device", "cpu", "--threads", 2, "--name", "cpu", status=2).stderr
    assert "cpu, cpu-2threads" in cli("fit", status=2).stderr
    assert {row["profile"] for row in exported(cli, "--device", "cpu-2threads")} == {"cpu-2threads"}


def test_records_come_back_whole_and_names_stay_text_in_csv(cli):
    graph = read('(float[1,8] x) => (y) { ["=cmd()"] y = Relu(x) }')
    kernels = [KernelRecord(("<output =cmd()>",), None), KernelRecord(("=cmd()",), Timing(1.0, [1.0], launch_ms=0.1))]
    call = Timing(2.0, [2.0, 2.5], device_ms=1.5)
    record = Record(graph, "cnn", lone=False, call=call, kernels=kernels, visited_at=[5.0], conditions=[{"streams": 1}])
    with open_table(Workdir().table) as table, table.transaction():
        table.save(table.add_run(PROFILE, {}), record)
    assert replace(stored("lab")[0][1], graph=graph) == record
    assert exported(cli)[1]["nodes"] == "'=cmd()"


def test_a_newer_or_damaged_table_is_refused_and_left_alone(workdir, cli):
    path = Workdir().table
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "newer hwprof" in cli("fit", status=2).stderr
    path.write_bytes(b"not a table" * 100)
    assert "damaged" in cli("collect", "--device", "cpu", status=2).stderr
    assert path.read_bytes() == b"not a table" * 100


@pytest.mark.parametrize(("text", "seconds"), [("300", 300), ("90s", 90), ("5m", 300), ("2H", 7200), (1.5, 1.5)])
def test_budgets(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "5 days", "nan", "inf", "1,5m", "9" * 400])
def test_bad_budgets(text):
    with pytest.raises(InputError, match="90s"):
        parse_duration(text)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cpu", "ort"])
def test_layers_that_a_runtime_renames_still_get_their_own_times(name):
    builder = GraphBuilder()
    x = builder.input("x", (60, 1, 64))
    for cell, directions in (("LSTM", 2), ("GRU", 1), ("LSTM", 1)):
        x = builder.add(ops.Recurrent(cell, 128, directions), x)
        x = builder.add(ops.Reshape((60, 1, 128 * directions)), builder.add(ops.Transpose((0, 2, 1, 3)), x))
    for op in (ops.LayerNorm(2), *[ops.CompressedDense(256, bias=False)] * 2, ops.Dense(512), ops.Activation("Gelu")):
        x = builder.add(op, x)
    graph = builder.build(builder.add(ops.Dense(64), x))
    with open_device(name, Workdir()) as device:
        model = device.load_graph(graph, counters=True, timeout_s=60)
        times = np.array(device.visit(model).kernels_ms)
    layers = {node.name for node in graph.nodes if node.layer.macs}
    groups = [(layers & set(names), times[indices].sum()) for names, indices in CounterMap(graph, model.kernels).groups]
    assert all(len(inside) <= 1 for inside, _ in groups)
    assert all(time_ms > 0 for inside, time_ms in groups if inside)
    assert sum(time_ms for inside, time_ms in groups if inside) > times.sum() / 2
