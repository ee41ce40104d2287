"""A made-up device whose true costs are known, for tests that must not depend on this machine's timings."""

from dataclasses import replace
from random import Random

from hwprof.data.records import KernelRecord, Record, Timing
from hwprof.graph.fusion import FusionRules
from hwprof.predictors.fit.kernels.cross_validation import cross_validate, cross_validate_shared
from hwprof.predictors.fit.kernels.dataset import build_dataset
from hwprof.predictors.fit.kernels.fit import fit_parameters
from hwprof.predictors.fit.kernels.regressors import REGRESSORS
from hwprof.profile import Profile
from hwprof.profiler.collect.sampling.networks import random_cnn

CALL_MS = 0.1
KERNEL_MS = 0.01
MS_PER_MAC = 2e-8
MS_PER_WRITTEN_BYTE = 1e-7
INT8_SPEED_UP = 4
SECONDS_BETWEEN_SEEDS = 10.0


def simulated(seed, make=random_cnn, launch_ms=None, slowdown=1.0):
    """Returns the record of the network that `make` draws with this seed, as the device would time it.

    With `launch_ms`, the host queues each kernel in that time, while the device runs the earlier ones.
    """
    graph = make(Random(seed))
    kernels = []
    queued_ms = 0
    ended_ms = 0
    for kernel in FusionRules().kernels(graph):
        speed_up = INT8_SPEED_UP if kernel.kind.endswith("int8") else 1
        compute_ms = MS_PER_MAC * kernel.macs / speed_up
        time_ms = slowdown * (KERNEL_MS + compute_ms + MS_PER_WRITTEN_BYTE * kernel.output.bytes)
        names = tuple(node.name for node in kernel.nodes) or (kernel.name,)
        kernels.append(KernelRecord(names, Timing(time_ms, [time_ms], launch_ms=launch_ms)))
        queued_ms += launch_ms or 0
        ended_ms = max(queued_ms, ended_ms) + time_ms
    total_ms = slowdown * CALL_MS + ended_ms
    return Record(
        graph=graph,
        family="cnn",
        lone=False,
        call=Timing(total_ms, [total_ms]),
        kernels=kernels,
        visited_at=[SECONDS_BETWEEN_SEEDS * seed],
    )


def fitted_to(records, precision="float32"):
    """Returns a predictor of the profile "toy", fitted to these records with the physical regressor alone."""
    profile = Profile(
        name="toy", kind="cpu", hardware="made up", runtime="none", precision=precision, threads=1, power_mode="unknown"
    )
    data = build_dataset(records)
    held_out = cross_validate(data, REGRESSORS["physical"], cross_validate_shared(data))
    return replace(fit_parameters(profile, data, "physical", held_out), source="estimate")
