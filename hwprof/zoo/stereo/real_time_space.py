"""The space of stereo networks that can keep up with a camera: plain towers, at any size, with any refinement."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product
from random import Random
from typing import TypeVar

from hwprof.zoo.stereo.genotype import AS_GIVEN, BATCH_NORM, FILTERS, Gene, Genotype, Preparation
from hwprof.zoo.stereo.refinement import Refinement
from hwprof.zoo.stereo.space import StereoSpace

# The rows and columns that become one pixel, from the costliest to the cheapest. Only columns cost precision.
SHRINKS = ((1, 1), (2, 1), (3, 1), (2, 2), (3, 2), (3, 3), (4, 3), (4, 4))
# From the most thorough to the cheapest. Only the last needs no scores.
REFINEMENTS = tuple(
    map(Refinement.parse, ("sgm,subpixel,lrcsgm,refill", "sgm,subpixel,lrcsgm", "sgm,subpixel", "median"))
)
_KERNELS = (1, 3, 5)
# A 5×5 layer costs nearly three 3×3 ones, so draws seldom take it.
_KERNEL_WEIGHTS = (2, 7, 1)
_FILTER_WEIGHTS = (4, 6, 3, 3, 1, 1)
_DEPTHS = range(2, 9)
_DRAWN_DEPTHS = range(2, 7)

_START_DEPTHS = (4, 5)
_START_FILTERS = (8, 16, 24, 32)
# The correlation's time grows with the last layer's filters, and more than these gain little.
_MOST_START_FEATURES = 16

_Choice = TypeVar("_Choice")


@dataclass(frozen=True)
class RealTimeSpace(StereoSpace):
    """Chains of convolutions, each with its batch norm. A candidate also says how it prepares and how it refines."""

    operations = tuple(Gene("valid", kernel, filters) for kernel, filters in product(_KERNELS, FILTERS))

    def starts(self) -> list[Genotype]:
        """Returns towers of 3×3 layers for each size to match at. The first are those that any device can run."""
        preparations = [AS_GIVEN]
        preparations += [Preparation(rows, columns, grey=rows > 1, sqrt=True) for rows, columns in SHRINKS]
        refinements = [REFINEMENTS[0], REFINEMENTS[-1]] if self.on_accelerator else [REFINEMENTS[0]]
        starts = []
        for preparation, refinement, filters, depth in product(
            preparations, refinements, _START_FILTERS, _START_DEPTHS
        ):
            layers = [Gene("valid", 3, filters)] * (depth - 1) + [Gene("valid", 3, min(filters, _MOST_START_FEATURES))]
            starts.append(self._genotype(layers, preparation, refinement))
        return list(dict.fromkeys(starts))

    def family(self, candidate: Genotype) -> Hashable:
        return candidate.preparation, candidate.refinement

    def sample(self, rng: Random) -> Genotype:
        preparation = Preparation(*rng.choice(SHRINKS), grey=rng.random() < 0.5, sqrt=rng.random() < 0.5)
        depth = rng.choice(_DRAWN_DEPTHS)
        while True:
            kernels = rng.choices(_KERNELS, _KERNEL_WEIGHTS, k=depth)
            filters = rng.choices(FILTERS, _FILTER_WEIGHTS, k=depth)
            layers = [Gene("valid", *layer) for layer in zip(kernels, filters, strict=True)]
            if _is_sound(layers):
                return self._genotype(layers, preparation, rng.choice(REFINEMENTS))

    def mutate(self, candidate: Genotype, rng: Random) -> Genotype:
        changes = ["size", "grey", "sqrt", "width", *["layer"] * 5]
        if self.refinement is None:
            changes.append("refinement")
        while True:
            layers = _layers(candidate)
            preparation = candidate.preparation
            refinement = self.refinement_of(candidate)
            match rng.choice(changes):
                case "size":
                    rows, columns = _neighbour(SHRINKS, preparation[:2], rng)
                    preparation = preparation._replace(rows=rows, columns=columns)
                case "grey":
                    preparation = preparation._replace(grey=not preparation.grey)
                case "sqrt":
                    preparation = preparation._replace(sqrt=not preparation.sqrt)
                case "refinement":
                    refinement = _neighbour(REFINEMENTS, refinement, rng)
                case "width":
                    filters = _neighbour(FILTERS, layers[0].filters, rng)
                    layers[:-1] = [layer._replace(filters=filters) for layer in layers[:-1]]
                case _:
                    _change_one_layer(layers, rng)
            child = self._genotype(layers, preparation, refinement)
            if child != candidate and _is_sound(layers):
                return child

    def traits(self, candidate: Genotype) -> Iterator[Hashable]:
        """Yields each ordered choice once for every step up its scale, so that neighbouring values share the most."""
        preparation = candidate.preparation
        layers = _layers(candidate)
        refinement = self.refinement_of(candidate)
        counts = {
            "rows": 2 * preparation.rows,
            "columns": 3 * preparation.columns,
            "grey": preparation.grey,
            "sqrt": 3 * preparation.sqrt,
            "steps": 3 * len(refinement.score_steps),
            "layers": len(layers),
            "reach": candidate.reach,
            "first": FILTERS.index(layers[0].filters),
            "last": FILTERS.index(layers[-1].filters),
            "narrowest": FILTERS.index(min(layer.filters for layer in layers)),
            "widest": FILTERS.index(max(layer.filters for layer in layers)),
        }
        for trait, count in counts.items():
            yield from [trait] * count

    def _genotype(self, layers: list[Gene], preparation: Preparation, refinement: Refinement) -> Genotype:
        genes = tuple(gene for layer in layers for gene in (layer, BATCH_NORM))
        return Genotype(genes, preparation=preparation, refinement=None if self.refinement else refinement)


def _layers(genotype: Genotype) -> list[Gene]:
    return [gene for gene in genotype.a if gene.kernel]


def _is_sound(layers: list[Gene]) -> bool:
    """The first layer needs a window, since single pixels of two cameras differ in brightness."""
    return len(layers) in _DEPTHS and layers[0].kernel > 1


def _neighbour(choices: tuple[_Choice, ...], current: _Choice, rng: Random) -> _Choice:
    """Returns the choice before or after the current one."""
    index = choices.index(current)
    return rng.choice([choices[other] for other in (index - 1, index + 1) if 0 <= other < len(choices)])


def _change_one_layer(layers: list[Gene], rng: Random) -> None:
    """Gives a layer other filters or another kernel, removes it, or puts a new one after it."""
    index = rng.randrange(len(layers))
    layer = layers[index]
    (kernel,) = rng.choices(_KERNELS, _KERNEL_WEIGHTS)
    layers[index : index + 1] = rng.choice(
        (
            [layer._replace(filters=_neighbour(FILTERS, layer.filters, rng))],
            [layer._replace(kernel=_neighbour(_KERNELS, layer.kernel, rng))],
            [layer, layer._replace(kernel=kernel)],
            [],
        )
    )
