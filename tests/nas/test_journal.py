"""A search's stages and its journal, on a task that trains nothing."""

import json
import math
import zlib
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from hwprof.budget import Budget
from hwprof.errors import InputError, WorkerLostError
from hwprof.nas.engine import runners
from hwprof.nas.engine.stages import SearchStages
from hwprof.nas.engine.training_queue import TrainingQueue
from hwprof.nas.engine.winner import contenders
from hwprof.nas.limits import Costs, Limits
from hwprof.nas.objectives import ENERGIES
from hwprof.nas.results.file import as_networks, read_result, write_result
from hwprof.nas.results.journal import Measured, Refusal, Trial, open_journal, read_journal
from hwprof.nas.results.result import Addition, GreedyRun, SearchResult
from hwprof.nas.strategies import SCENARIOS, STRATEGIES
from hwprof.nas.tasks.base import Score, Task
from hwprof.predictors.gate import Gate
from hwprof.profiler.devices import screening
from hwprof.profiler.devices.process import RefusalError
from hwprof.zoo.rcnet.space import RcnetSpace
from hwprof.zoo.space import structure
from hwprof.zoo.stereo.paper_space import PaperSpace

LIMIT = 30


class CrashError(Exception):
    pass


class PretendTask(Task):
    """A training takes a second, and larger networks score better. It also stands in for the budget and the time."""

    def __init__(self, space, seconds, crash_at):
        self.space = space
        self.seconds = seconds
        self.spent = 0.0
        self.trained = []
        self._crash_at = crash_at

    @property
    def left(self):
        return self.seconds - self.spent

    def monotonic(self):
        return self.spent

    def train(self, job):
        if len(self.trained) == self._crash_at:
            raise CrashError
        assert job.parent is None or job.parent.exists()
        self.trained.append((job.candidate, job.final))
        self.spent += self.nominal_seconds(job.candidate, job.updates, job.final)
        job.out.touch()
        luck = zlib.crc32(str(job.candidate).encode()) / 2**32
        return Score(0.5 + 0.01 * self.space.to_graph(job.candidate).macs / 1e6 + 0.1 * luck)

    def nominal_seconds(self, candidate, updates, final):
        return updates / 10


class Backwards(runners.InProcessRunner):
    """As workers, of which the last to be given a job ends first."""

    def __init__(self, task, width):
        super().__init__(task)
        self.width = lambda: width

    def run(self, jobs):
        return super().run(jobs[::-1])


@pytest.fixture
def search(monkeypatch):
    def run(
        name,
        strategy="lahc+sa+tl",
        energy="error",
        seconds=math.inf,
        steps=12,
        seed=0,
        crash_at=None,
        width=1,
        problem_of=None,
    ):
        space = PaperSpace((10, 10), 4) if strategy in SCENARIOS else RcnetSpace("cifar", (32, 32), 2, (7, 8, 13, 25))
        task = PretendTask(space, seconds, crash_at)
        stages = SearchStages(strategy=strategy, energy=energy, seconds=seconds, steps=steps, seed=seed)
        monkeypatch.setattr(runners, "time", task)
        costs = Costs(space, Limits(Gate(LIMIT)), lambda candidate, graph: graph.macs / 1e6)
        with open_journal(Path(name), {"--seed": seed}, updates=10) as journal:
            trainings = TrainingQueue(
                task,
                journal,
                clock=task,
                transfers=STRATEGIES[strategy].transfers,
                runner=Backwards(task, width),
                problem_of=problem_of,
            )
            task.outcome = stages.run(
                trainings, costs, stages.starts(task, costs, clock=task), lambda: trainings.trials[-1]
            )
        task.finalists = task.outcome.finalists
        return task

    return run


def trials(name):
    return read_journal(Path(name)).of(Trial)


@pytest.mark.parametrize(
    ("strategy", "energy", "width"),
    [(name, "error", width) for name in STRATEGIES for width in (1, 4)] + [(name, "flops", 1) for name in SCENARIOS],
)
def test_a_search_keeps_its_limit_and_trains_no_network_twice(strategy, energy, width, search):
    task = search("run", strategy, energy, width=width)
    candidates = [trial for trial in trials("run") if not trial.final]
    graphs = [task.space.to_graph(candidate) for candidate, final in task.trained if not final]
    assert 1 < len(set(map(structure, graphs))) == len(graphs) == len(candidates) <= 12
    assert max(trial.latency_ms for trial in candidates) <= LIMIT
    assert any(trial.parent for trial in candidates) == (strategy.endswith("+tl") or strategy in ("rcas", "greedy"))
    if strategy == "sweep":
        assert [trial.parent for trial in task.finalists] in [[trial.onnx] for trial in candidates]
    elif strategy != "halving":
        assert {(trial.updates, trial.parent) for trial in task.finalists} == {(20, None)}


@pytest.mark.parametrize("width", [1, 4])
def test_halving_trains_ever_fewer_leaders_on_from_their_own_weights(width, search):
    task = search("run", "halving", steps=16, width=width)
    by_file = {trial.onnx: trial for trial in trials("run")}
    candidates, first, second = ([trial for trial in trials("run") if trial.updates == n] for n in (10, 20, 50))
    assert [len(stage) for stage in (candidates, first, second)] == [16, 6, 2]
    assert all(by_file[trial.parent].architecture == trial.architecture for trial in first + second)
    assert {by_file[trial.parent] for trial in second} == set(sorted(first, key=lambda trial: trial.accuracy)[-2:])
    assert sorted(trial.updates for trial in task.finalists) == [20, 20, 20, 20, 50, 50]
    assert len(task.outcome.left_behind) == 10
    assert {network.spread for network in as_networks(task.finalists, read_journal(Path("run")))} == {None}


def test_a_winner_that_leaves_the_headroom_free_comes_before_a_better_one_that_does_not(search):
    search("run", steps=4)
    journal = read_journal(Path("run"))
    best, second = sorted(trials("run")[:4], key=lambda trial: -trial.accuracy)[:2]
    second = replace(second, accuracy=best.accuracy - 0.001)
    far_worse = replace(second, accuracy=best.accuracy - 0.1)
    journal.settings["--max-latency"] = 100
    journal.entries += [Measured(best.onnx, 97), Measured(second.onnx, 94)]
    assert contenders([best, second], journal, ENERGIES["error"]) == [best, second]
    assert contenders([best, second], journal, ENERGIES["error"], headroom=0.05) == [second, best]
    assert contenders([best, far_worse], journal, ENERGIES["error"], headroom=0.05) == [best, far_worse]


def test_a_limited_search_starts_near_its_limit_and_its_start_is_a_finalist(search):
    finalists = search("run").finalists
    assert trials("run")[0].latency_ms > 0.8 * LIMIT
    assert trials("run")[0].architecture in [trial.architecture for trial in finalists]


def test_the_seed_fixes_the_search(search):
    assert search("a").trained == search("b").trained != search("c", seed=1).trained


@pytest.mark.parametrize("length", [{"steps": 12}, {"steps": None, "seconds": 25}], ids=["steps", "budget"])
@pytest.mark.parametrize(
    "strategy",
    [
        "lahc+sa+tl",
        "rcas",
        "halving",
        pytest.param("random", marks=pytest.mark.slow),
        pytest.param("guided", marks=pytest.mark.slow),
    ],
)
def test_a_search_that_crashes_three_times_ends_like_one_that_never_did(strategy, length, search):
    whole = search("whole", strategy, **length)
    rng = Random(0)
    kept = 0
    for _ in range(3):
        count = rng.randint(1, 4)
        with pytest.raises(CrashError):
            search("cut", strategy, crash_at=count, **length)
        with Path("cut/journal.jsonl").open("a") as file:
            file.write('{"event": "trial", "archi')
        kept += count
        assert len(trials("cut")) == kept
    assert search("cut", strategy, **length).trained == whole.trained[kept:]
    assert trials("cut") == trials("whole")
    assert search("cut", strategy, **length).trained == []
    assert whole.spent <= length.get("seconds", math.inf)


@pytest.mark.parametrize("strategy", ["lahc+sa+tl", "rcas", "guided"])
def test_a_crash_amid_parallel_trainings_loses_only_those_under_way(strategy, search):
    whole = search("whole", strategy, width=4)
    with pytest.raises(CrashError):
        search("cut", strategy, crash_at=7, width=4)
    assert search("cut", strategy, width=4).trained == whole.trained[7:]
    assert trials("cut") == trials("whole")
    assert not set(search("cut", strategy, steps=16, width=3).trained) & set(whole.trained)


def test_a_finished_search_can_be_given_more_steps(search):
    before = search("run", steps=6)
    more = search("run", steps=14)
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


def test_halving_with_a_raised_budget_lets_its_new_candidates_win(search):
    search("run", "halving", steps=None, seconds=60)
    old = {trial.architecture for trial in trials("run")}
    assert {trial.architecture for trial in search("run", "halving", steps=None, seconds=85).finalists} - old


def test_rcas_with_a_raised_budget_keeps_its_runs(search):
    before = search("run", "rcas", steps=None, seconds=25)
    more = search("run", "rcas", steps=None, seconds=60)
    assert not set(before.trained) & set(more.trained)
    assert set(before.finalists) <= set(more.finalists)
    assert all(run.additions for run in more.outcome.runs)


def test_refused_networks_are_recorded_and_not_trained(search):
    task = search("run", problem_of=lambda graph: "Too large." if graph.macs > 2e7 else None)
    refusals = read_journal(Path("run")).of(Refusal)
    assert {refusal.problem for refusal in refusals} == {"Too large."}
    assert max(task.space.to_graph(candidate).macs for candidate, _ in task.trained) <= 2e7


def test_a_compiler_that_times_out_leaves_no_lasting_refusal(search):
    asked = []

    def slow_once(graph):
        asked.append(structure(graph))
        if len(asked) == 2:
            raise WorkerLostError("the worker gave no answer")

    search("run", steps=3, problem_of=slow_once)
    assert read_journal(Path("run")).of(Refusal) == []
    assert screening.compiler_problem(Compiler(RefusalError("Error", "too large")), None, Budget(1))
    with pytest.raises(WorkerLostError):
        screening.compiler_problem(Compiler(WorkerLostError("no answer")), None, Budget(1))


class Compiler:
    def __init__(self, error):
        self._error = error

    def compile_graph(self, *arguments):
        raise self._error


def test_the_start_of_rcas_wins_if_growing_does_harm(search, monkeypatch):
    train = PretendTask.train

    def train_with_finalists_reversed(task, job):
        score = train(task, job)
        return Score(1 - score.accuracy) if job.final else score

    monkeypatch.setattr(PretendTask, "train", train_with_finalists_reversed)
    outcome = search("run", "rcas").outcome
    journal = read_journal(Path("run"))
    journal.settings["--max-latency"] = LIMIT
    assert outcome.finalists
    assert contenders(outcome.retrained, journal, ENERGIES["error"])[0] == outcome.start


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
        (2, json.dumps({"event": "measured", "onnx": "a.onnx", "measured_ms": 1.0, "unknown": 1}), "Line 3 "),
    ],
)
def test_a_damaged_or_newer_journal_is_named(number, line, message, search):
    search("run", steps=2)
    lines = Path("run/journal.jsonl").read_text().split("\n")
    lines[number] = line
    Path("run/journal.jsonl").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        search("run")


@pytest.mark.parametrize("value", [math.nan, math.inf, 0.5, 1])
def test_the_journal_and_the_result_read_back_any_number_that_they_write(value):
    trial = Trial(
        architecture="a",
        final=False,
        accuracy=value,
        latency_ms=value,
        macs=1,
        parameters=1,
        onnx="a.onnx",
        parent=None,
        updates=0,
        training_s=value,
        seconds=value,
        details={"d1_raw": value},
    )
    with open_journal(Path("run"), {}, updates=0) as journal:
        for entry in (trial, Refusal("b", "Too large.", seconds=value), Measured("c.onnx", value)):
            journal.append(entry)
    (network,) = as_networks([trial], journal)
    runs = [GreedyRun("uniform", True, [Addition("0=1", "a", accuracy=value, gain=value, latency_ms=value)])]
    result = SearchResult("s", "rcas", "cpu", "measured", "error", frame=(2, 3), best=network, runs=runs)
    write_result(result, Path("run"))

    def shown(stored):
        """As text, in which NaN equals itself. An integer comes back as a float."""
        return repr(stored).replace("1.0", "1")

    assert shown(read_journal(Path("run"))) == shown(journal)
    assert shown(read_result(Path("run"))) == shown(result)
