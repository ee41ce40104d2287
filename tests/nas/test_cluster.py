"""Searches on a real Dask scheduler, with worker processes on loopback."""

import os
import signal
import socket
from dataclasses import replace
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster
from own_spaces import space

import hwprof
from hwprof import cores
from hwprof.budget import Budget
from hwprof.nas.engine.cluster import open_cluster
from hwprof.nas.results.journal import Refusal, read_journal
from hwprof.nas.tasks.base import Job, Score


@pytest.fixture(scope="module")
def scheduler():
    settings = {"distributed.scheduler.allowed-failures": 1, "distributed.nanny.pre-spawn-environ": {}}
    where = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}, "dashboard_address": None}
    with dask.config.set(settings), LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster:
        yield cluster.scheduler_address


@pytest.mark.slow
def test_a_lost_workers_candidate_is_run_again_and_one_that_kills_every_worker_is_recorded(scheduler, toy, tmp_path):
    def deadly(candidate):
        calls = tmp_path / f"calls-{'-'.join(map(str, candidate.values()))}"
        is_first_call = not calls.exists()
        with calls.open("a") as file:
            file.write("x")
        if candidate["layer 0"] == 8 or (candidate["layer 0"] == 16 and is_first_call):
            os.kill(os.getpid(), signal.SIGKILL)
        return candidate["layer 0"] / 100

    custom = replace(space, choices={"layer 0": [0, 8, 16, 32]}, score=deadly)
    result = hwprof.search(custom, toy, steps=9, scheduler=scheduler, workers=1)
    assert (result.evaluations, result.failed, result.best.accuracy) == (3, 1, 0.32)
    (failure,) = read_journal(Path(result.folder)).of(Refusal)
    assert failure.architecture == '{"layer 0": 8}'
    assert "died 2 times" in failure.problem
    assert (tmp_path / "calls-16").read_text() == "xx"


@pytest.mark.slow
def test_local_workers_get_the_parents_file_and_send_back_the_childs():
    class Appending:
        def train(self, job):
            job.out.write_text(f"{job.parent.read_text()} {job.candidate} {job.out.is_relative_to(here)}")
            return Score(1)

    here = Path.cwd()
    threads = os.environ.get("OMP_NUM_THREADS")
    parent = here / "parent.onnx"
    parent.write_text("weights")
    jobs = [Job(name, updates=1, final=False, parent=parent, out=here / f"{name}.onnx") for name in "ab"]
    with open_cluster(Appending(), workers=2, scheduler=None, clock=Budget(200), announce=print) as cluster:
        assert cluster.width() == 2
        assert {job for job, _ in cluster.run(jobs)} == set(jobs)
    assert [job.out.read_text() for job in jobs] == ["weights a False", "weights b False"]
    assert os.environ.get("OMP_NUM_THREADS") == threads


@pytest.mark.slow
def test_a_worker_keeps_to_its_threads(scheduler, toy):
    custom = replace(space, score=lambda candidate: int(os.environ["TF_NUM_INTRAOP_THREADS"]) / 100)
    assert hwprof.search(custom, toy, steps=3, scheduler=scheduler).best.accuracy == 0.01


def test_a_missing_scheduler_is_named(toy, monkeypatch):
    monkeypatch.setattr("hwprof.nas.engine.cluster._CONNECTING_S", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(hwprof.InputError, match="No Dask scheduler answers"):
            hwprof.search(space, toy, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_slurms_allocation_bounds_the_cores(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert cores.usable_cores() == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "100000")
    assert cores.usable_cores() <= len(os.sched_getaffinity(0))
