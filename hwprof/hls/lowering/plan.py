"""A network on one design: its tiled layers, and where everything lies in DDR. Addresses count vectors."""

from dataclasses import dataclass

from hwprof.graph.graph import Graph
from hwprof.hls.codegen.descriptors import program_words
from hwprof.hls.design import Design
from hwprof.hls.lowering.layers import Network, UnfitError
from hwprof.hls.lowering.lower import lower
from hwprof.hls.lowering.tiling import Tiled, stored_vectors, tile_layer

MOST_LAYERS = 4096


@dataclass(frozen=True)
class Plan:
    """The weights come first in memory, layer after layer, then the maps."""

    design: Design
    network: Network
    layers: list[Tiled]
    addresses: dict[str, int]
    vectors: int

    @property
    def memory_bytes(self) -> int:
        """The contiguous memory for weights and maps, and that for the program."""
        return 2 * self.design.lanes * self.vectors + 4 * program_words(self.layers)


def make_plan(graph: Graph, design: Design) -> Plan:
    if problems := design.problems():
        raise UnfitError(problems)
    network = lower(graph)
    if len(network.layers) > MOST_LAYERS:
        raise UnfitError([f"The model has {len(network.layers):,} layers; the limit is {MOST_LAYERS:,}. Split it."])
    addresses, map_vectors = _place_maps(network, design.lanes)
    # Checked before tiling too, which a huge model would make slow.
    _require_room(
        2 * (design.lanes * map_vectors + sum(layer.head.layer.parameters for layer in network.layers)), design
    )
    layers = [tile_layer(layer, design) for layer in network.layers]
    start = sum(int(stored_vectors(tiled, design).sum()) for tiled in layers)
    plan = Plan(design, network, layers, {name: start + at for name, at in addresses.items()}, start + map_vectors)
    _require_room(plan.memory_bytes, design)
    return plan


def problems_of(graph: Graph, design: Design) -> list[str]:
    try:
        make_plan(graph, design)
    except UnfitError as error:
        return error.problems
    return []


def _require_room(needed: int, design: Design) -> None:
    if needed > (room := design.board.memory_bytes):
        problem = f"The model needs at least {needed / 1e6:,.0f} MB of contiguous memory"
        raise UnfitError([f"{problem}, and the {design.board.name} can spare {room / 1e6:,.0f}. Use a smaller input."])


def _place_maps(network: Network, lanes: int) -> tuple[dict[str, int], int]:
    """Each map takes the first gap that holds it. Inputs and outputs keep theirs, so a call can be repeated."""
    last_reader = {read: layer for layer in network.layers for read in layer.reads}
    kept = {view.map for view in (*network.inputs.values(), *network.outputs.values())}
    live: dict[str, tuple[int, int]] = {}
    addresses, end = {}, 0
    for made, maker in [(v.map, None) for v in network.inputs.values()] + [(a.result.map, a) for a in network.layers]:
        address, size = 0, made.vectors(lanes)
        for start, stop in sorted(live.values()):
            if start - address >= size:
                break
            address = stop
        addresses[made.name], live[made.name], end = address, (address, address + size), max(end, address + size)
        for read in set(maker.reads if maker else ()) - kept:
            if last_reader[read] is maker:
                del live[read.name]
    return addresses, end
