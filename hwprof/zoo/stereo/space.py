"""FastStereoNet's search space: how genotypes are drawn and mutated."""

from dataclasses import dataclass
from random import Random

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.zoo.space import Space
from hwprof.zoo.stereo.genotype import BATCH_NORM, FILTERS, KERNELS, MOST_NODES, OPERATIONS, SUM, Gene, Genotype
from hwprof.zoo.stereo.network import deployed_graph

PATCHES = range(9, 38, 2)
MOST_DISPARITIES = 1024
_LARGEST_SIDE = 16384
# Larger patches blur the edges of objects, and lose once the map is refined.
_PLAIN_PATCHES = (9, 11, 13, 15)
_SPLIT_SHARE = 0.2
_SWAP_SHARE = 0.2


def check_frame(frame: tuple[int, int]) -> None:
    if not (len(frame) == 2 and all(0 < side <= _LARGEST_SIDE for side in frame)):
        raise InputError(f"--frame takes a height and a width of up to {_LARGEST_SIDE}, like 375x1242.")


def check_disparities(disparities: int) -> None:
    if not 2 <= disparities <= MOST_DISPARITIES:
        raise InputError(f"--disparities must be from 2 to {MOST_DISPARITIES}.")


@dataclass(frozen=True)
class StereoSpace(Space[Genotype]):
    """`frame` is the deployed height and width. Without `patch`, the search chooses it."""

    frame: tuple[int, int]
    disparities: int = 128
    patch: int | None = None

    def __post_init__(self) -> None:
        if self.patch is not None and self.patch not in PATCHES:
            raise InputError(f"--patch must be an odd number from {PATCHES[0]} to {PATCHES[-1]}.")
        check_frame(self.frame)
        check_disparities(self.disparities)

    def to_graph(self, candidate: Genotype) -> Graph:
        return deployed_graph(candidate, self.frame, self.disparities)

    def parse(self, text: str) -> Genotype:
        return Genotype.parse(text)

    def starts(self) -> list[Genotype]:
        """Plain towers of the smallest kernels that fit a list, whose last layers may be wide."""
        towers = []
        for patch in [self.patch] if self.patch else _PLAIN_PATCHES:
            count = min(patch // 2, MOST_NODES // 2)
            kernels = [5] * (patch // 2 - count) + [3] * (2 * count - patch // 2)
            for narrow in range(count, 0, -1):
                layers = [Gene("valid", kernel, FILTERS[index >= narrow]) for index, kernel in enumerate(kernels)]
                towers.append(Genotype(tuple(gene for layer in layers for gene in (layer, BATCH_NORM))))
        return towers

    def contains(self, genotype: Genotype) -> bool:
        return genotype.fits and genotype.patch in ([self.patch] if self.patch else PATCHES)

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
