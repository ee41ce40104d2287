"""The collection loop, with a supplier that follows a script."""

import pytest
from simulated_device import simulated
from support import stored

from hwprof.budget import Budget, no_progress
from hwprof.data.records import Record
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir
from hwprof.errors import DeviceError, DeviceGoneError, WorkerLostError
from hwprof.profile import Profile
from hwprof.profiler.collect.loop import CollectionRun, Supplier, collect_from

TIMED = simulated(0)
UNTIMED = Record(TIMED.graph, "cnn", lone=False)
REFUSED = DeviceError("refused")
LOST = WorkerLostError("lost")


class Scripted(Supplier):
    """Each step is a timed record, a device's error, or something to raise."""

    profile = Profile("lab", "cpu", "some CPU", "some runtime", "float32", 1, "unknown")
    source_name = "measured"
    save_interval_s = 3600

    def __init__(self, steps):
        self.steps = list(steps)

    def step(self, run):
        if not self.steps:
            return False
        step = self.steps.pop(0)
        if step is TIMED:
            run.add(lambda: step)
            return True
        if isinstance(step, DeviceError):
            run.add_failure(UNTIMED, step, is_fault=step is LOST)
        if step is not REFUSED:
            raise step
        return True

    def progress(self, run):
        return 0, ""

    def warnings(self):
        return []

    def explain_empty_run(self, run):
        return "Nothing was timed."


def collect(*steps, seconds=600):
    with open_table(Workdir().table) as table:
        run = CollectionRun(table, Scripted.profile, Budget(seconds), families=["cnn"], seed=0)
        return collect_from(Scripted(steps), run, no_progress)


def test_failures_are_stored_in_order_and_counted():
    collected = collect(TIMED, TIMED, REFUSED, LOST, TIMED)
    assert (collected.networks, collected.rows, collected.failed) == (3, 3 * TIMED.rows, 2)
    assert collected.warnings == ["`hwprof export` lists each failure. The last: lost"]
    assert [record.error for _, record in stored()] == [None, None, "refused", "lost", None]


def test_only_six_faults_in_a_row_end_a_run():
    assert collect(*[LOST] * 5, TIMED, *[LOST] * 5, *[REFUSED] * 3, TIMED).networks == 2
    with pytest.raises(
        DeviceGoneError, match=f"failed 6 times in a row: lost. The {TIMED.rows} rows so far are stored"
    ):
        collect(TIMED, *[LOST] * 6, TIMED)


def test_a_stop_saves_what_was_timed_since_the_last_save():
    with pytest.raises(KeyboardInterrupt):
        collect(TIMED, TIMED, TIMED, KeyboardInterrupt())
    assert len(stored()) == 3


def test_a_spent_budget_still_gives_one_graph():
    assert collect(TIMED, TIMED, seconds=0).networks == 1


def test_a_run_without_a_graph_is_an_error_and_leaves_no_profile():
    with pytest.raises(DeviceError, match="Nothing was timed"):
        collect()
    assert not Workdir().profiles()
