"""Runs a stereo network's whole file in a device's worker: on an accelerator, or in int8."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hwprof.data.stereo.pairs import Frame, StereoPair
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.network_file import save_model
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.nas.tasks.quantising import quantise
from hwprof.nas.tasks.stereo.matching.images import edge_guide, enlarged, shrunken
from hwprof.nas.tasks.stereo.matching.matcher import HANDOVER, NETWORK, Matcher
from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
from hwprof.nas.tasks.stereo.model import StereoNetwork
from hwprof.nas.tasks.stereo.refinement.pipeline import CostVolume, Stopwatch, refine_map
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.profiler.devices.device import LONG_TIMEOUT_S
from hwprof.profiler.devices.process import RefusalError
from hwprof.profiler.devices.registry import open_kind, usable_kind
from hwprof.profiler.timing.visits import LoadedModel
from hwprof.zoo.stereo.network import deployed_graph


class _Built(NamedTuple):
    frame: Frame
    graph: Graph
    model: LoadedModel
    volume: CostVolume


class DeviceMatcher(Matcher):
    """Runs all of a network that hwprof trained on a device, and refines what that returns.

    Making one starts the device, or raises `HwprofError` with the reason why it is not here.
    """

    def __init__(self, network: StereoNetwork, runtime: Runtime) -> None:
        device_kind = usable_kind(runtime.kind)
        if device_kind is None or not device_kind.returns_outputs:
            raise InputError("hwprof has no driver that can fetch a map from it.")
        self.refinement = network.refinement
        self.disparities = network.disparities
        self.runtime = runtime
        self.trained_on = network.trained_on
        self._network = network
        self._built: _Built | None = None
        options = DeviceOptions(threads=runtime.threads, precision=runtime.precision, mode=runtime.mode)
        self._device = open_kind(runtime.kind, options)

    def __exit__(self, *exception: object) -> None:
        self._device.close()

    @property
    def ran_with(self) -> str:
        profile = self._device.profile
        return f"{profile.runtime} on {profile.hardware}, in {profile.precision}"

    def _match(self, pair: StereoPair, with_raw: bool, watch: Stopwatch) -> tuple[np.ndarray | None, np.ndarray]:
        preparation = self._network.genotype.preparation
        feed = dict(zip(("left", "right"), self._standardised(pair), strict=True))
        _, graph, model, volume = self._built_for(pair.frame, feed)
        with watch.timing(HANDOVER):
            outputs, call_ms = self._device.run(model, feed, [tensor.name for tensor in graph.outputs])
        watch.milliseconds[HANDOVER] -= call_ms
        watch.milliseconds[NETWORK] += call_ms
        raw = outputs[0][0].astype(np.float32)
        if steps := self.refinement.score_steps:
            guide = edge_guide(shrunken(pair.left, preparation, self.runtime.threads))
            with watch.timing(steps[0]):
                volume.take_scores(outputs[1][0].astype(np.float32, copy=False))
            matched = volume.refined_map(self.refinement, guide, watch)
        else:
            matched = raw[:: preparation.rows, :: preparation.columns] / preparation.columns
        refined = refine_map(self.refinement, matched, watch)
        return raw, enlarged(refined, preparation, pair.frame, smooth=bool(self.refinement.steps))

    def _built_for(self, frame: Frame, feed: Mapping[str, np.ndarray]) -> _Built:
        """Returns the network for a size of frame. The device holds one at a time."""
        if self._built and self._built.frame == frame:
            return self._built
        if self._built:
            self._device.unload(self._built.model)
        network = self._network
        graph = deployed_graph(network.genotype, frame, network.disparities, bool(self.refinement.score_steps))
        preparation = network.genotype.preparation
        disparities = preparation.matched_disparities(network.disparities)
        volume = CostVolume(preparation.matched_frame(frame), disparities, preparation, self.runtime.threads)
        try:
            self._built = _Built(frame, graph, self._load(graph, feed), volume)
        except RefusalError as error:
            raise InputError(
                f"{self.runtime.kind} cannot run the network on images of {frame[0]}x{frame[1]} ({error}). "
                f"Scale them to {network.frame[0]}x{network.frame[1]}, which it was made for."
            ) from error
        return self._built

    def _load(self, graph: Graph, feed: Mapping[str, np.ndarray]) -> LoadedModel:
        """In int8, `feed` gives the ranges."""
        weights = self._network.weights
        if self.runtime.precision != "int8":
            return self._device.load_graph(graph, counters=False, timeout_s=LONG_TIMEOUT_S, weights=weights)
        path = self._device.scratch / "int8.onnx"
        save_model(quantise(to_onnx(graph, weights), [feed]), path)
        return self._device.load(path, graph.inputs, counters=False)
