"""A made-up device whose true costs are known, for tests that must not depend on this machine's timings."""

from random import Random

from hwprof.data.records import KernelRecord, Record, Timing
from hwprof.graph.fusion import FusionRules
from hwprof.predictors.fit.kernels import cross_validation as comparison
from hwprof.predictors.fit.kernels.dataset import build_dataset
from hwprof.predictors.fit.kernels.intervals import calibrate
from hwprof.predictors.fit.kernels.regressors import REGRESSORS
from hwprof.predictors.model.latency import FittedParameters
from hwprof.profile import Profile
from hwprof.profiler.collect.sampling.networks import random_cnn


def simulated(seed, make=random_cnn, launch_ms=None, slowdown=1.0):
    """With `launch_ms`, the host queues each kernel in that time, while the device runs the earlier ones."""
    graph, kernels, queued, ended = make(Random(seed)), [], 0, 0
    for kernel in FusionRules().kernels(graph):
        speed = 4 if kernel.kind.endswith("int8") else 1
        time = slowdown * (0.01 + 2e-8 * kernel.macs / speed + 1e-7 * kernel.output.bytes)
        names = tuple(node.name for node in kernel.nodes) or (kernel.name,)
        kernels.append(KernelRecord(names, Timing(time, [time], launch_ms=launch_ms)))
        queued += launch_ms or 0
        ended = max(queued, ended) + time
    total = slowdown * 0.1 + ended
    return Record(graph, "cnn", False, Timing(total, [total]), kernels, visited_at=[10.0 * seed])


def fitted_to(records, precision="float32"):
    data, regressor = build_dataset(records), REGRESSORS["physical"]
    kernels, graphs = data.owner >= 0, data.fold >= 0
    held_out = comparison.cross_validate(data, regressor, comparison.fit_folds(data))
    return FittedParameters(
        Profile("toy", "cpu", "made up", "none", precision, 1, "unknown"),
        "estimate",
        "physical",
        data.rules,
        comparison.fit_kinds(data, regressor, kernels),
        comparison.fit_roofline(data, kernels),
        comparison.fit_call(data, graphs),
        calibrate(data, held_out),
        comparison.fit_launches(data, kernels),
    )
