"""What a stereo search's latency covers."""

from dataclasses import replace
from pathlib import Path

import pytest

from hwprof.data.stereo.reading import read_pairs
from hwprof.nas.limits import Limits, costs_for
from hwprof.nas.tasks.deployment import Measuring
from hwprof.nas.tasks.stereo.deployment import StereoDeployment
from hwprof.nas.tasks.stereo.matching import host_share, matcher
from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
from hwprof.predictors.file import read_predictor
from hwprof.predictors.gate import Gate
from hwprof.predictors.model.latency import LatencyModel
from hwprof.zoo.stereo.genotype import Genotype, Preparation
from hwprof.zoo.stereo.real_time_space import RealTimeSpace
from hwprof.zoo.stereo.refinement import Refinement

pytestmark = pytest.mark.usefixtures("host_times")
WITH_SCORES = Genotype.parse("shrink2x2 valid3x16 bn valid3x16 bn refine=sgm")
WITH_MAP = WITH_SCORES._replace(refinement=Refinement.parse("median"))


@pytest.fixture
def deploy(toy, monkeypatch):
    """Deploys on the made-up device, as if it were of another kind. Every part of the host's share takes 10 ms."""
    monkeypatch.setattr(host_share.HostShare, "_part_ms", lambda *_: 10.0)

    def as_kind(kind, frame=(60, 200), is_remote=False, **changes):
        fitted = read_predictor(toy)
        fitted = replace(fitted, profile=replace(fitted.profile, kind=kind), **changes)
        space = RealTimeSpace(frame, 32, on_accelerator=Runtime(kind).is_accelerator)
        return space, StereoDeployment(LatencyModel(fitted), "toy", space, read_pairs(None)[0], is_remote)

    return as_kind


def test_a_cpus_limit_covers_the_towers_the_images_the_correlation_and_the_refinement(deploy):
    space, deployment = deploy("ort")
    graph = space.to_graph(WITH_SCORES)
    towers = deployment.device_graph(WITH_SCORES, graph)
    assert [tensor.shape for tensor in towers.outputs] == [(1, 16, 30, 100)] * 2
    whole_ms = deployment.latency_model.latency_ms(towers) + 30
    prediction = deployment.predict(WITH_SCORES, graph)
    assert prediction.low_ms < prediction.latency_ms == pytest.approx(whole_ms)
    task = type("Task", (), {"space": space, "sampling": ""})
    for limit_ms, allowed in ((1.06 * whole_ms, True), (1.05 * whole_ms, False)):
        limits = Limits(Gate(limit_ms, allow_unknown=True))
        assert costs_for(task, deployment, limits).of(WITH_SCORES).allowed == allowed
    assert "scaled to the profile's CPU" in deployment.warnings(WITH_SCORES, graph)[0]


def test_an_accelerators_limit_covers_fetching_the_scores_that_the_refinement_needs(deploy):
    space, deployment = deploy("ncs2")
    for genotype, outputs in ((WITH_SCORES, [(1, 60, 200), (1, 30, 100, 16)]), (WITH_MAP, [(1, 60, 200)])):
        graph = space.to_graph(genotype)
        assert [tensor.shape for tensor in deployment.device_graph(genotype, graph).outputs] == outputs
        assert deployment.latency_ms(genotype, graph) == pytest.approx(deployment.latency_model.latency_ms(graph) + 20)


@pytest.mark.parametrize(("kind", "in_doubt"), [("gpu", True), ("zynq", False)])
def test_scores_that_a_profile_cannot_time_the_fetching_of_pass_no_limit(kind, in_doubt, deploy):
    space, deployment = deploy(kind, device_only=True)
    for genotype, expected in ((WITH_SCORES, in_doubt), (WITH_MAP, False)):
        problems = Gate(1e6).problems(deployment.predict(genotype, space.to_graph(genotype)))
        assert ("scores to fetch" in "".join(problems)) == expected


@pytest.mark.parametrize(
    ("kind", "is_remote", "in_doubt"), [("ncs2", False, False), ("ncs2", True, True), ("zynq", False, True)]
)
def test_another_hosts_share_meets_a_limit_only_if_a_slow_cpu_would(kind, is_remote, in_doubt, deploy):
    space, deployment = deploy(kind, is_remote=is_remote)
    prediction = deployment.predict(WITH_MAP, space.to_graph(WITH_MAP))
    prediction = replace(prediction, doubts=[doubt for doubt in prediction.doubts if doubt.part == "the host"])
    assert bool(Gate(prediction.latency_ms + 1).problems(prediction)) == in_doubt
    assert not Gate(prediction.latency_ms + 20 * 20).problems(prediction)
    if in_doubt:
        request = Measuring(files=[Path("net.onnx")], architectures=[""], on_device=None, seconds=1, most_seconds=1)
        (outcome,) = deployment.measure(request)
        assert "on that machine" in outcome


def test_the_hosts_times_are_kept_for_one_predictor_and_survive_a_damaged_cache(host_times):
    def host_ms(identity):
        share = host_share.HostShare((20, 60), 16, Runtime(), level_ms=None, identity=identity)
        return share.ms(Preparation(2, 2), 16, Refinement.parse("sgm"))

    first = host_ms("a")
    assert host_ms("a") == first != host_ms("b")
    for path in host_times.iterdir():
        path.write_text("[1")
    assert 0 < host_ms("a") != first


def test_the_rows_that_a_large_frames_strips_share_count_twice(deploy, monkeypatch):
    space, deployment = deploy("ort", frame=(600, 200))
    graph = space.to_graph(WITH_SCORES)
    monkeypatch.setattr(matcher, "_MOST_SCORES", 234 * 100 * 128)
    # Two strips of 150 rows, each with twice 40 for the paths and 2 for the tower.
    assert deployment.device_graph(WITH_SCORES, graph).outputs[0].shape == (1, 16, 468, 100)
    assert deployment.host_ms(WITH_SCORES, graph) == pytest.approx(30 * 468 / 300)
