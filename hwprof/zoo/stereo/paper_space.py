"""FastStereoNet's search space: how genotypes are drawn and mutated."""

from dataclasses import dataclass
from random import Random

from hwprof.errors import InputError
from hwprof.zoo.stereo.genotype import BATCH_NORM, MOST_NODES, SUM, Gene, Genotype
from hwprof.zoo.stereo.space import StereoSpace

KERNELS = (3, 5, 7, 9, 11, 13)
FILTERS = (32, 64)
OPERATIONS = (
    *(Gene(padding, kernel, filters) for padding in ("valid", "same") for kernel in KERNELS for filters in FILTERS),
    SUM,
    BATCH_NORM,
)
PATCHES = range(9, 38, 2)
# The patches of the towers that a search may start from. Larger ones blur the edges of objects, and lose once the map
# is refined.
_START_PATCHES = (9, 11, 13, 15)

# A draw's bias is how strongly it prefers small patches, small kernels, few filters and short lists.
_BIASES = (1, 2, 4, 6)
_MUTATION_BIAS = 2
_BATCH_NORM_SHARE = 0.75
# At a bias of 1, the share of a drawn list's convolutions that a further gene follows, and the longest second list.
_EXTRA_GENE_SHARE = 0.4
_LONGEST_SECOND_LIST = 10
# The share of those further genes that are sums. The rest are convolutions that keep the size.
_EXTRA_SUM_SHARE = 0.6

# The shares of mutations that split a gene and that swap two. The rest replace one.
_SPLIT_SHARE = 0.2
_SWAP_SHARE = 0.2
# The shares of replacements that insert the new gene instead, and that only delete the old one.
_INSERT_SHARE = 0.25
_DELETE_SHARE = 0.2
# The share of new genes that are drawn without any bias.
_UNIFORM_GENE_SHARE = 0.3


@dataclass(frozen=True)
class PaperSpace(StereoSpace):
    """Towers of two lists, which match colour images at their full size.

    Attributes:
        patch: The side of the patch that every tower must shrink to one pixel. Without it, the search chooses.
    """

    patch: int | None = None
    operations = OPERATIONS

    def __post_init__(self) -> None:
        if self.patch is not None and self.patch not in PATCHES:
            raise InputError(f"--patch must be an odd number from {PATCHES[0]} to {PATCHES[-1]}.")
        super().__post_init__()

    def starts(self) -> list[Genotype]:
        """Returns plain towers of the smallest kernels that fit a list, with ever more of the last layers wide."""
        towers = []
        for patch in [self.patch] if self.patch else _START_PATCHES:
            kernels = _smallest_kernels(patch)
            for narrow_layers in range(len(kernels), 0, -1):
                genes = []
                for index, kernel in enumerate(kernels):
                    filters = FILTERS[0] if index < narrow_layers else FILTERS[1]
                    genes += [Gene("valid", kernel, filters), BATCH_NORM]
                towers.append(Genotype(tuple(genes)))
        return towers

    def contains(self, genotype: Genotype) -> bool:
        """Returns whether a genotype's lists are short enough, and its patch is allowed."""
        return genotype.fits and genotype.patch in ([self.patch] if self.patch else PATCHES)

    def sample(self, rng: Random) -> Genotype:
        """Draws lean towards cheap networks: ten uniform genes a list would take a minute a frame on one CPU core."""
        while True:
            bias = rng.choice(_BIASES)
            patch = self.patch or rng.choices(PATCHES, [size ** (-bias / 2) for size in PATCHES])[0]
            genotype = Genotype(a=_draw_first_list(rng, patch, bias), b=_draw_second_list(rng, bias))
            if self.contains(genotype):
                return genotype

    def mutate(self, candidate: Genotype, rng: Random) -> Genotype:
        while True:
            a = list(candidate.a)
            b = list(candidate.b)
            roll = rng.random()
            if roll < _SPLIT_SHARE:
                _split([a, b], rng)
            elif roll < _SPLIT_SHARE + _SWAP_SHARE:
                _swap([a, b], rng)
            else:
                _replace([a, b], rng)
            child = Genotype(tuple(a), tuple(b))
            if child != candidate and self.contains(child):
                return child


def _smallest_kernels(patch: int) -> list[int]:
    """Returns kernels that shrink a patch to one pixel: 3×3, but for as many 5×5 as keep the list short enough."""
    radius = patch // 2
    layers = min(radius, MOST_NODES // 2)  # A layer is two genes, with its batch norm.
    large_layers = radius - layers
    return [5] * large_layers + [3] * (layers - large_layers)


def _draw_first_list(rng: Random, patch: int, bias: int) -> tuple[Gene, ...]:
    """Draws valid convolutions until they shrink the patch to one pixel, with other genes between them."""
    genes = []
    side = patch
    while side > 1:
        convolution = _draw_convolution(rng, "valid", bias, largest_kernel=side)
        genes.append(convolution)
        side -= convolution.shrink
        if rng.random() < _BATCH_NORM_SHARE:
            genes.append(BATCH_NORM)
        if rng.random() < _EXTRA_GENE_SHARE / bias:
            genes.append(SUM if rng.random() < _EXTRA_SUM_SHARE else _draw_convolution(rng, "same", bias))
    return tuple(genes)


def _draw_second_list(rng: Random, bias: int) -> tuple[Gene, ...]:
    """Draws a short list of any genes, or half of the time none."""
    length = rng.randint(0, _LONGEST_SECOND_LIST // bias)
    if rng.randint(0, 1) == 0:
        return ()
    return tuple(_draw_gene(rng, bias) for _ in range(length))


def _draw_convolution(rng: Random, padding: str, bias: float, largest_kernel: int = KERNELS[-1]) -> Gene:
    kernels = [kernel for kernel in KERNELS if kernel <= largest_kernel]
    (kernel,) = rng.choices(kernels, weights=[size**-bias for size in kernels])
    (filters,) = rng.choices(FILTERS, weights=(bias, 1))
    return Gene(padding, kernel, filters)


def _draw_gene(rng: Random, bias: float) -> Gene:
    (choice,) = rng.choices(("valid", "same", SUM, BATCH_NORM), weights=(3, 3, 1, 2))
    return choice if isinstance(choice, Gene) else _draw_convolution(rng, choice, bias)


def _positions(lists: list[list[Gene]]) -> list[tuple[list[Gene], int]]:
    """Returns the list and the index of every gene."""
    return [(genes, index) for genes in lists for index in range(len(genes))]


def _split(lists: list[list[Gene]], rng: Random) -> None:
    """Turns one valid convolution that is larger than 3×3 into two that shrink the patch by as much."""
    large = [(genes, index) for genes, index in _positions(lists) if genes[index].shrink > 2]
    if not large:
        return
    genes, index = rng.choice(large)
    gene = genes[index]
    first_kernel = rng.randrange(3, gene.kernel, 2)
    second_kernel = gene.kernel - first_kernel + 1
    genes[index : index + 1] = [gene._replace(kernel=first_kernel), gene._replace(kernel=second_kernel)]


def _swap(lists: list[list[Gene]], rng: Random) -> None:
    """Swaps two genes, of one list or of both."""
    (first, i), (second, j) = rng.choices(_positions(lists), k=2)
    first[i], second[j] = second[j], first[i]


def _replace(lists: list[list[Gene]], rng: Random) -> None:
    """Replaces, inserts or deletes one gene, so that lists also grow and shrink."""
    gene = rng.choice(OPERATIONS) if rng.random() < _UNIFORM_GENE_SHARE else _draw_gene(rng, _MUTATION_BIAS)
    ends = [(genes, len(genes)) for genes in lists]
    genes, index = rng.choice(_positions(lists) + ends)
    roll = rng.random()
    # The slices also serve at a list's end, where there is no gene to replace or delete.
    if roll <= _INSERT_SHARE:
        genes.insert(index, gene)
    elif roll > 1 - _DELETE_SHARE:
        del genes[index : index + 1]
    else:
        genes[index : index + 1] = [gene]
