"""A search's course and its journal, on a task that trains nothing."""

import json
import math
import zlib
from pathlib import Path
from random import Random

import pytest

from hwprof.errors import InputError
from hwprof.nas import trainings as trainings_module
from hwprof.nas.course import Course
from hwprof.nas.evaluation import Costs, structure
from hwprof.nas.journal import Refusal, Trial, open_journal, read_journal
from hwprof.nas.space import Score
from hwprof.nas.stereo.space import StereoSpace
from hwprof.nas.strategies import STRATEGIES
from hwprof.nas.trainings import Trainings

LIMIT = 30


class CrashError(Exception):
    pass


class PretendTask:
    """A training takes a second of its own clock, and larger networks score better."""

    space = StereoSpace((10, 10), 4)

    def __init__(self, crash_at=None):
        self.trained, self.spent, self._crash_at = [], 0.0, crash_at

    def monotonic(self):
        return self.spent

    def train(self, candidate, updates, final, parent, out):
        if len(self.trained) == self._crash_at:
            raise CrashError
        assert parent is None or parent.exists()
        self.trained.append((candidate, final))
        self.spent += self.nominal_seconds(candidate, updates, final)
        out.touch()
        luck = zlib.crc32(str(candidate).encode()) / 2**32
        return Score(0.5 + 0.01 * self.space.to_graph(candidate).macs / 1e6 + 0.1 * luck)

    def nominal_seconds(self, candidate, updates, final):
        return updates / 10


@pytest.fixture
def search(monkeypatch):
    def run(name, strategy="lahc+sa+tl", energy="error", seconds=math.inf, steps=12, seed=0, crash_at=None, **screen):
        task, course = PretendTask(crash_at), Course(strategy, energy, seconds, steps, seed)
        monkeypatch.setattr(trainings_module, "time", task)
        costs = Costs(lambda graph: graph.macs / 1e6, lambda graph: graph.macs / 1e6 <= LIMIT)
        with open_journal(Path(name), {"--seed": seed}, 10) as journal:
            task.finalists = course.run(Trainings(task, journal, task, **screen), costs, course.starts(task, costs))
        return task

    return run


def trials(name):
    return read_journal(Path(name)).of(Trial)


@pytest.mark.parametrize("energy", ["error", "flops"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_search_keeps_its_limit_and_trains_no_network_twice(strategy, energy, search):
    task = search("run", strategy, energy)
    candidates = [trial for trial in trials("run") if not trial.final]
    graphs = [task.space.to_graph(candidate) for candidate, final in task.trained if not final]
    assert 1 < len(set(map(structure, graphs))) == len(graphs) == len(candidates) <= 12
    assert max(trial.latency_ms for trial in candidates) <= LIMIT
    assert any(trial.parent for trial in candidates) == strategy.endswith("+tl")
    assert {(trial.updates, trial.parent) for trial in task.finalists} == {(20, None)}


def test_a_limited_search_starts_near_its_limit_and_its_start_is_a_finalist(search):
    finalists = search("run").finalists
    assert trials("run")[0].latency_ms > 0.8 * LIMIT
    assert trials("run")[0].architecture in [trial.architecture for trial in finalists]


def test_the_seed_fixes_the_search(search):
    assert search("a").trained == search("b").trained != search("c", seed=1).trained


@pytest.mark.parametrize("length", [{"steps": 12}, {"steps": None, "seconds": 25}], ids=["steps", "budget"])
@pytest.mark.parametrize("strategy", ["lahc+sa+tl", "random"])
def test_a_search_that_crashes_three_times_ends_like_one_that_never_did(strategy, length, search):
    whole, rng = search("whole", strategy, **length), Random(0)
    kept = 0
    for _ in range(3):
        with pytest.raises(CrashError):
            search("cut", strategy, crash_at=(count := rng.randint(1, 4)), **length)
        with Path("cut/journal.jsonl").open("a") as file:
            file.write('{"event": "trial", "archi')
        assert len(trials("cut")) == (kept := kept + count)
    assert search("cut", strategy, **length).trained == whole.trained[kept:]
    assert trials("cut") == trials("whole")
    assert search("cut", strategy, **length).trained == []
    assert whole.spent <= length.get("seconds", math.inf)


def test_a_finished_search_can_be_given_more_steps(search):
    before, more = search("run", steps=6), search("run", steps=14)
    assert sum(not final for _, final in more.trained) == 8
    assert not set(before.trained) & set(more.trained)


def test_a_raised_budget_goes_on_from_the_best_and_counts_the_old_finalists(search):
    before = search("run", steps=None, seconds=20)
    old = [trial for trial in trials("run") if not trial.final]
    more = search("run", steps=None, seconds=40)
    first_new = [trial for trial in trials("run") if not trial.final][len(old)]
    assert first_new.parent == max(old, key=lambda trial: trial.accuracy).onnx
    assert set(before.finalists) < set(more.finalists)
    assert before.spent + more.spent <= 40


def test_refused_networks_are_recorded_and_not_trained(search):
    task = search("run", problem_of=lambda graph: "Too large." if graph.macs > 2e7 else None)
    refusals = read_journal(Path("run")).of(Refusal)
    assert {refusal.problem for refusal in refusals} == {"Too large."}
    assert max(task.space.to_graph(candidate).macs for candidate, _ in task.trained) <= 2e7


def test_changed_settings_and_a_second_writer_are_refused(search):
    search("run", steps=2)
    before = Path("run/journal.jsonl").read_bytes()
    with pytest.raises(InputError, match="--seed was 0, and is now 1"):
        search("run", seed=1)
    with open_journal(Path("run"), {"--seed": 0}, 10), pytest.raises(InputError, match="Another search is running"):
        search("run")
    assert Path("run/journal.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("number", "line", "message"),
    [
        (0, json.dumps({"version": 2}), "newer hwprof"),
        (0, "[]", "Line 1 "),
        (1, "\0\0\0", "Line 2 "),
        (2, json.dumps({"event": "trial"}), "Line 3 "),
    ],
)
def test_a_damaged_or_newer_journal_is_named(number, line, message, search):
    search("run", steps=2)
    lines = Path("run/journal.jsonl").read_text().split("\n")
    lines[number] = line
    Path("run/journal.jsonl").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        search("run")
