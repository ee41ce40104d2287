"""FastStereoNet's search space: how genotypes are drawn and mutated."""

from dataclasses import dataclass
from random import Random

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.nas.stereo.genotype import BATCH_NORM, FILTERS, KERNELS, MOST_NODES, OPERATIONS, SUM, Gene, Genotype
from hwprof.nas.stereo.network import deployed_graph

PATCHES = range(9, 38, 2)
MOST_DISPARITIES = 1024
_SPLIT_SHARE = 0.2
_SWAP_SHARE = 0.2


@dataclass(frozen=True)
class StereoSpace:
    """`frame` is the deployed height and width. Without `patch`, the search chooses it."""

    frame: tuple[int, int]
    disparities: int = 128
    patch: int | None = None

    def __post_init__(self) -> None:
        if self.patch is not None and self.patch not in PATCHES:
            raise InputError(f"--patch must be an odd number from {PATCHES[0]} to {PATCHES[-1]}.")
        if not 2 <= self.disparities <= MOST_DISPARITIES:
            raise InputError(f"--disparities must be from 2 to {MOST_DISPARITIES}.")

    def to_graph(self, candidate: Genotype) -> Graph:
        return deployed_graph(candidate, self.frame, self.disparities)

    def contains(self, genotype: Genotype) -> bool:
        fits = genotype.patch == self.patch if self.patch else genotype.patch in PATCHES
        return fits and max(map(len, genotype)) <= MOST_NODES

    def sample(self, rng: Random) -> Genotype:
        """Draws lean towards cheap networks: ten uniform genes a list would take a minute a frame on one CPU core."""
        while True:
            thrift = rng.choice((1, 2, 4, 6))
            patch = self.patch or rng.choices(PATCHES, [size ** (-thrift / 2) for size in PATCHES])[0]
            main, shrink = [], patch - 1
            while shrink:
                main.append(_convolution(rng, "valid", thrift, shrink + 1))
                shrink -= main[-1].shrink
                if rng.random() < 0.75:
                    main.append(BATCH_NORM)
                if rng.random() < 0.4 / thrift:
                    main.append(SUM if rng.random() < 0.6 else _convolution(rng, "same", thrift))
            side = [_any_gene(rng, thrift) for _ in range(rng.randint(0, 10 // thrift) * rng.randint(0, 1))]
            genotype = Genotype(tuple(main), tuple(side))
            if self.contains(genotype):
                return genotype

    def mutate(self, candidate: Genotype, rng: Random) -> Genotype:
        while True:
            lists, roll = [list(genes) for genes in candidate], rng.random()
            move = _split if roll < _SPLIT_SHARE else _swap if roll < _SPLIT_SHARE + _SWAP_SHARE else _replace
            move(lists, rng)
            child = Genotype(*map(tuple, lists))
            if child != candidate and self.contains(child):
                return child


def _convolution(rng: Random, padding: str, thrift: float, largest: int = KERNELS[-1]) -> Gene:
    kernels = [kernel for kernel in KERNELS if kernel <= largest]
    (kernel,) = rng.choices(kernels, [size**-thrift for size in kernels])
    return Gene(padding, kernel, rng.choices(FILTERS, (thrift, 1))[0])


def _any_gene(rng: Random, thrift: float) -> Gene:
    kind = rng.choices(("valid", "same", SUM, BATCH_NORM), (3, 3, 1, 2))[0]
    return kind if isinstance(kind, Gene) else _convolution(rng, kind, thrift)


def _positions(lists: list[list[Gene]]) -> list[tuple[list[Gene], int]]:
    return [(genes, index) for genes in lists for index in range(len(genes))]


def _split(lists: list[list[Gene]], rng: Random) -> None:
    """One valid convolution becomes two that shrink the patch by as much."""
    if large := [(genes, index) for genes, index in _positions(lists) if genes[index].shrink > 2]:
        genes, index = rng.choice(large)
        gene = genes[index]
        first = rng.randrange(3, gene.kernel, 2)
        genes[index : index + 1] = gene._replace(kernel=first), gene._replace(kernel=gene.kernel - first + 1)


def _swap(lists: list[list[Gene]], rng: Random) -> None:
    (first, i), (second, j) = rng.choices(_positions(lists), k=2)
    first[i], second[j] = second[j], first[i]


def _replace(lists: list[list[Gene]], rng: Random) -> None:
    """A node may also replace an empty place, or be replaced by one, so that lists grow and shrink."""
    gene = rng.choice(OPERATIONS) if rng.random() < 0.3 else _any_gene(rng, 2)
    genes, index = rng.choice([*_positions(lists), *((genes, len(genes)) for genes in lists)])
    roll = rng.random()
    genes[index : index + (roll > 0.25)] = [] if roll > 0.8 else [gene]
