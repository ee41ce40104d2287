"""FastStereoNet's encoding of one Siamese tower: two lists of operations."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from hwprof.errors import InputError

MOST_NODES = 30
KERNELS = (3, 5, 7, 9, 11, 13)
FILTERS = (32, 64)


class Gene(NamedTuple):
    operation: str  # "valid" or "same" for a convolution, "sum" or "bn"
    kernel: int = 0
    filters: int = 0

    @property
    def shrink(self) -> int:
        """The pixels that it takes from an image's width."""
        return self.kernel - 1 if self.operation == "valid" else 0

    def __str__(self) -> str:
        return f"{self.operation}{self.kernel}x{self.filters}" if self.kernel else self.operation


SUM, BATCH_NORM = Gene("sum"), Gene("bn")
CONVOLUTIONS = tuple(Gene(padding, k, filters) for padding in ("valid", "same") for k in KERNELS for filters in FILTERS)
OPERATIONS = (*CONVOLUTIONS, SUM, BATCH_NORM)


class Genotype(NamedTuple):
    a: tuple[Gene, ...]
    b: tuple[Gene, ...] = ()

    def __str__(self) -> str:
        return " | ".join(" ".join(map(str, genes)) for genes in self).strip(" ")

    @classmethod
    def parse(cls, text: str) -> "Genotype":
        """The inverse of `str`."""
        known = {str(gene): gene for gene in OPERATIONS}
        a, _, b = text.partition("|")
        if unknown := [word for word in a.split() + b.split() if word not in known]:
            raise InputError(f"{unknown[0]!r} is no operation of the stereo space.")
        return cls(*(tuple(known[word] for word in words.split()) for words in (a, b)))

    def active(self) -> Iterator[tuple[int, int, Gene]]:
        """List, column and gene of the nodes that shape the network, in running order.

        A sum feeds both lists, so the other list's node in its column is passive. So are a sum of two lists that
        have not parted, and a batch norm of the image or of another batch norm.
        """
        parted, normalised = False, [True, True]
        for column, genes in enumerate(zip_longest(self.a, self.b)):
            if parted and SUM in genes:
                yield genes.index(SUM), column, SUM
                parted, normalised = False, [False, False]
                continue
            for side, gene in enumerate(genes):
                if gene and (gene.kernel or (gene == BATCH_NORM and not normalised[side])):
                    yield side, column, gene
                    parted, normalised[side] = True, not gene.kernel

    @property
    def patch(self) -> int:
        """The side of the image patch that the tower shrinks to one pixel."""
        return self._longest_path(lambda gene: gene.shrink) + 1

    @property
    def fits(self) -> bool:
        return max(map(len, self)) <= MOST_NODES

    @property
    def reach(self) -> int:
        """No pixel that a feature depends on is farther from it than this."""
        return self._longest_path(lambda gene: gene.kernel // 2)

    def _longest_path(self, length: Callable[[Gene], int]) -> int:
        totals = [0, 0]
        for side, _, gene in self.active():
            totals[side] += length(gene)
            if gene == SUM:
                totals = [max(totals)] * 2
        return max(totals)


# Luo, Schwing and Urtasun's network, which FastStereoNet is compared with.
CONTENT_CNN = Genotype.parse("valid5x32 bn " * 2 + "valid5x64 bn " * 7)
