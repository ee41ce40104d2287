"""FastStereoNet's encoding of one Siamese tower: two lists of operations."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from hwprof.errors import InputError

# The longest that either list may be.
MOST_NODES = 30
KERNELS = (3, 5, 7, 9, 11, 13)
FILTERS = (32, 64)


class Gene(NamedTuple):
    """One operation of a tower, written like "valid3x32". Only a convolution has a kernel and filters."""

    operation: str  # "valid" or "same" for a convolution, "sum" or "bn"
    kernel: int = 0
    filters: int = 0

    @property
    def shrink(self) -> int:
        """The pixels that it takes from an image's width."""
        return self.kernel - 1 if self.operation == "valid" else 0

    def __str__(self) -> str:
        return f"{self.operation}{self.kernel}x{self.filters}" if self.kernel else self.operation


SUM = Gene("sum")
BATCH_NORM = Gene("bn")
CONVOLUTIONS = tuple(
    Gene(padding, kernel, filters) for padding in ("valid", "same") for kernel in KERNELS for filters in FILTERS
)
OPERATIONS = (*CONVOLUTIONS, SUM, BATCH_NORM)


class Genotype(NamedTuple):
    """A tower as two lists of genes, written like "valid3x32 sum | same5x32".

    The lists run side by side, column by column. Both start from the image, and a sum joins them.
    """

    a: tuple[Gene, ...]
    b: tuple[Gene, ...] = ()

    def __str__(self) -> str:
        return " | ".join(" ".join(map(str, genes)) for genes in self).strip(" ")

    @classmethod
    def parse(cls, text: str) -> "Genotype":
        """Returns the genotype whose `str` is `text`."""
        known = {str(gene): gene for gene in OPERATIONS}
        a_text, _, b_text = text.partition("|")
        a_words = a_text.split()
        b_words = b_text.split()
        if unknown := [word for word in a_words + b_words if word not in known]:
            raise InputError(f"{unknown[0]!r} is no operation of the stereo space.")
        return cls(a=tuple(known[word] for word in a_words), b=tuple(known[word] for word in b_words))

    def active(self) -> Iterator[tuple[int, int, Gene]]:
        """Yields the side (0 for `a`, 1 for `b`), column and gene of the nodes that shape the network, in order.

        A sum feeds both lists, so the other list's node in its column is passive. So are a sum of two lists that
        have not parted, and a batch norm of the image or of another batch norm.
        """
        parted = False
        # Whether a batch norm on each side would be passive.
        normalised = [True, True]
        for column, genes in enumerate(zip_longest(self.a, self.b)):
            if parted and SUM in genes:
                yield genes.index(SUM), column, SUM
                parted = False
                normalised = [False, False]
                continue
            for side, gene in enumerate(genes):
                if gene is None:  # This list is the shorter one.
                    continue
                is_convolution = gene.kernel > 0
                if is_convolution or (gene == BATCH_NORM and not normalised[side]):
                    yield side, column, gene
                    parted = True
                    normalised[side] = not is_convolution

    @property
    def patch(self) -> int:
        """The side of the image patch that the tower shrinks to one pixel."""
        return self._longest_path(lambda gene: gene.shrink) + 1

    @property
    def fits(self) -> bool:
        """Whether neither list is too long."""
        return max(len(self.a), len(self.b)) <= MOST_NODES

    @property
    def reach(self) -> int:
        """The radius of the receptive field: no pixel that a feature depends on is farther from it than this."""
        return self._longest_path(lambda gene: gene.kernel // 2)

    def _longest_path(self, length: Callable[[Gene], int]) -> int:
        """Returns the largest sum of the genes' lengths along any path through the tower."""
        totals = [0, 0]
        for side, _, gene in self.active():
            totals[side] += length(gene)
            if gene == SUM:
                totals = [max(totals)] * 2
        return max(totals)


# Luo, Schwing and Urtasun's network, which FastStereoNet is compared with.
CONTENT_CNN = Genotype.parse("valid5x32 bn " * 2 + "valid5x64 bn " * 7)
