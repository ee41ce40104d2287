"""`measure --layers`: each kernel's measured time, beside its predicted one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from hwprof.data.workdir import Workdir
from hwprof.errors import HwprofError, InputError
from hwprof.graph.counter_map import CounterMap
from hwprof.graph.graph import Node
from hwprof.graph.kernel import head_of
from hwprof.predictors.opened_model import SizedModel
from hwprof.predictors.predict import Target, TargetOpener
from hwprof.predictors.prediction import KernelLatency
from hwprof.profile import Profile
from hwprof.profiler.collect.counters import counted_ms
from hwprof.profiler.timing.summary import MeasuredKernel, Measurement
from hwprof.profiler.timing.visits import LoadedModel, Visit


def predictor_for(profile: Profile, named: str | None, workdir: Workdir) -> Target | str:
    """Returns the predictor for a started device, or why there is none. `named` is what --device was."""
    try:
        target = TargetOpener(workdir).open(named if named and Path(named).is_file() else profile.name)
    except HwprofError:
        return f"There is no predictor for {profile.name!r} to set beside these times. Run `hwprof collect` and `fit`."
    if differences := target.latency_model.parameters.profile.differences(profile):
        return f"The predictor is for other conditions ({'; '.join(differences)}), so it is left out."
    return target


def with_kernels(
    measurement: Measurement, sized: SizedModel, loaded: LoadedModel, visits: Sequence[Visit], predictor: Target | str
) -> Measurement:
    """Returns the measurement with the kernels of its `visits`, and with what the predictor says, if there is one."""
    prediction = None
    warnings = [predictor] if isinstance(predictor, str) else []
    if isinstance(predictor, Target):
        try:
            prediction = predictor.predict(sized)
        except InputError as error:
            warnings.append(f"It has no predicted times. {error}")
    return replace(
        measurement,
        kernels=_kernels(sized, loaded, visits, prediction.kernels if prediction else None),
        predicted_ms=prediction.latency_ms if prediction else None,
        warnings=[*measurement.warnings, *warnings],
    )


def _kernels(
    sized: SizedModel, loaded: LoadedModel, visits: Sequence[Visit], predicted: Sequence[KernelLatency] | None
) -> list[MeasuredKernel]:
    """Returns the kernels, costliest first. Nodes that either the runtime or the predictor fuses count as one."""
    graph = sized.converted.graph
    nodes = {node.name: node for node in graph.without_dead_nodes().nodes if node.inputs}
    times_ms = counted_ms(visits)
    # The file's node names of each kernel, with its time. The conversions of inputs and outputs have no nodes.
    measured = [
        (
            [name for node in names for name in nodes[node].file_names],
            float(np.median(times_ms[:, columns].sum(axis=1))),
        )
        for names, columns in CounterMap(graph, loaded.kernels, sized.converted.producers).groups
        if names[0] in nodes
    ]
    guessed = [(kernel.nodes, kernel.latency_ms) for kernel in predicted or ()]
    together = DisjointSet(name for names, _ in (*measured, *guessed) for name in names)
    for names, _ in (*measured, *guessed):
        for name in names[1:]:
            together.merge(names[0], name)

    members: dict[str, list[Node]] = defaultdict(list)
    for node in nodes.values():
        members[together[node.file_names[0]]].append(node)
    measured_ms: dict[str, float] = defaultdict(float)
    predicted_ms: dict[str, float] = defaultdict(float)
    for totals, kernels in ((measured_ms, measured), (predicted_ms, guessed)):
        for names, time_ms in kernels:
            totals[together[names[0]]] += time_ms
    rows = [
        MeasuredKernel(
            nodes=list(dict.fromkeys(name for node in group for name in node.file_names)),
            op="+".join(node.op.label for node in group),
            module=sized.modules.get(head_of(group).file_names[0], ""),
            latency_ms=measured_ms[leader],
            predicted_ms=None if predicted is None else predicted_ms[leader],
        )
        for leader, group in members.items()
        if measured_ms[leader] or predicted_ms[leader]
    ]
    return sorted(rows, key=lambda kernel: -kernel.latency_ms)
