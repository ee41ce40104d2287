"""Chooses what runs a stereo model's file."""

from dataclasses import replace
from pathlib import Path

from hwprof.cores import usable_cores
from hwprof.errors import HwprofError, InputError
from hwprof.graph.loader import open_model
from hwprof.nas.tasks.stereo.matching.matcher import CpuMatcher, FileMatcher, Matcher
from hwprof.nas.tasks.stereo.matching.on_device import DeviceMatcher
from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
from hwprof.nas.tasks.stereo.model import StereoNetwork, read_stereo_network
from hwprof.zoo.stereo.refinement import DEFAULT_WITHOUT_SCORES, Refinement
from hwprof.zoo.stereo.space import check_disparities


def open_matcher(
    path: Path, refine: str | None = None, disparities: int | None = None, threads: int | None = None
) -> Matcher:
    """Returns the matcher for a model's file. Use it in a `with` block, since it may hold a device.

    `refine`, `disparities` and `threads` default to those that it was made for. One that was never searched for gets
    every core.
    """
    refinement = None if refine is None else Refinement.parse(refine)
    if disparities is not None:
        check_disparities(disparities)
    if threads is not None and not 1 <= threads <= usable_cores():
        raise InputError(f"--threads must be from 1 to {usable_cores()}, the number of cores.")
    model = open_model(path)
    if network := read_stereo_network(model, path):
        network = replace(
            network, refinement=refinement or network.refinement, disparities=disparities or network.disparities
        )
        return _own_matcher(network, threads)
    inputs = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
    if len(inputs) != 2:
        raise InputError(
            f"{path} does not take a left and a right image. Give a stereo network, or to `evaluate` also a "
            "classifier, which makes one row of scores from an image."
        )
    refinement = refinement or Refinement.parse(DEFAULT_WITHOUT_SCORES)
    return FileMatcher(path, refinement, disparities, threads or usable_cores())


def _own_matcher(network: StereoNetwork, threads: int | None) -> Matcher:
    wanted = network.searched_for or Runtime(threads=usable_cores())
    wanted = replace(wanted, threads=threads or min(wanted.threads, usable_cores()))
    if wanted.is_here:
        return CpuMatcher(network, wanted)
    reason = f"This CPU has no {wanted.precision}."
    if wanted.is_accelerator:
        try:
            return DeviceMatcher(network, wanted)
        except HwprofError as error:
            reason = str(error)
    matcher = CpuMatcher(network, Runtime(threads=wanted.threads))
    matcher.warnings = [
        f"The network was searched for {wanted.kind} in {wanted.precision}, but ran with {matcher.ran_with}, so these "
        f"times are not that device's. {reason}"
    ]
    return matcher
