"""Decodes a genotype into graphs: one tower for training, and the whole deployed network."""

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d, crop
from hwprof.graph.graph import Graph, Node, Tensor, from_fields
from hwprof.zoo.stereo.genotype import BATCH_NORM, FILTERS, SUM, Genotype

# The scores times this are the logits of training, whose first ones would else be far too large.
LOGIT_SCALE = 0.2
_IMAGE_CHANNELS = 3
# A node is named for its list and its column, like "a0".
_LIST_NAMES = ("a", "b")
_RELU = ops.Activation("Relu")
_ADD = ops.Binary("Add")
_BATCH_NORM = ops.BatchNorm(epsilon=1e-3)


def tower_graph(genotype: Genotype, size: tuple[int, int] | None = None) -> Graph:
    """Returns one tower, without padding, for images of this height and width.

    By default it goes from a patch to the features of its middle pixel.
    """
    height, width = size or (genotype.patch, genotype.patch)
    builder = GraphBuilder()
    image = builder.input("image", (1, _IMAGE_CHANNELS, height, width))
    return builder.build(_Tower(builder, image).grow(genotype))


def deployed_graph(genotype: Genotype, frame: tuple[int, int], disparities: int, with_scores: bool = False) -> Graph:
    """Returns the whole network, from two standardised images to the left one's disparity map.

    The left tower owns the weights. With `with_scores`, the matching scores are a second output.
    """
    builder = GraphBuilder()
    left = builder.input("left", (1, _IMAGE_CHANNELS, *frame))
    right = builder.input("right", (1, _IMAGE_CHANNELS, *frame))
    margin = genotype.patch // 2
    margins = (0, 0, margin, margin)
    padded = builder.add(ops.Pad(before=margins, after=margins), left, name="pad")
    features = _Tower(builder, padded).grow(genotype)
    twins = _add_right_tower(builder, left, right)
    scores = builder.add(ops.Correlation(disparities), features, twins[features], name="scores")
    disparity = builder.add(ops.ArgMax(axis=3), scores, name="disparity")
    return builder.build(disparity, scores) if with_scores else builder.build(disparity)


def _add_right_tower(builder: GraphBuilder, left: Tensor, right: Tensor) -> dict[Tensor, Tensor]:
    """Repeats every node so far for the right image, and returns the right twin of each left tensor.

    It copies the nodes, which is quicker than adding them anew: a search builds this graph for every candidate.
    """
    twins = {left: right}
    for name, layer, inputs, output, _, _ in tuple(builder.nodes):
        twin = from_fields(Tensor, ("right_" + name, *output[1:]))
        twins[output] = twin
        twin_inputs = tuple(map(twins.__getitem__, inputs))
        builder.nodes.append(from_fields(Node, (twin.name, layer, twin_inputs, twin, (), name)))
    return twins


class _Tower:
    """Adds one tower to a graph.

    ReLU comes just before each convolution but the first, so batch norms precede it and the features are linear.
    """

    def __init__(self, builder: GraphBuilder, image: Tensor) -> None:
        self._builder = builder
        self._image = image
        # Each tensor after its ReLU, by name, so that both lists share that. The image gets none.
        self._rectified = {image.name: image}

    def grow(self, genotype: Genotype) -> Tensor:
        """Adds the genotype's active nodes, and returns the features."""
        # For each list, its latest result, and whether it has had a node since the lists were last joined.
        streams = [self._image, self._image]
        advanced = [False, False]
        for side, column, gene in genotype.active():
            name = f"{_LIST_NAMES[side]}{column}"
            if gene == SUM:
                merged = self._merge(streams[side], streams[1 - side], name)
                streams = [merged, merged]
                advanced = [False, False]
                continue
            if gene == BATCH_NORM:
                streams[side] = self._builder.add(_BATCH_NORM, streams[side], name=name)
            else:
                op = conv2d(gene.filters, gene.kernel, valid=gene.operation == "valid")
                streams[side] = self._builder.add(op, self._rectify(streams[side]), name=name)
            advanced[side] = True

        if all(advanced):
            return self._merge(streams[0], streams[1], "merge")
        features = streams[1] if advanced[1] else streams[0]
        if features is self._image:  # A tower without a convolution still has to give features.
            return self._builder.add(conv2d(FILTERS[0], kernel=1), features, name="merge")
        return features

    def _rectify(self, x: Tensor) -> Tensor:
        if x.name not in self._rectified:
            self._rectified[x.name] = self._builder.add(_RELU, x, name=x.name + "_relu")
        return self._rectified[x.name]

    def _merge(self, main: Tensor, other: Tensor, name: str) -> Tensor:
        """Crops the larger to the centre, projects `other` if the two shapes differed, and adds them."""
        if main is self._image:
            main, other = other, main
        shapes_differed = main.shape != other.shape
        excess = (main.shape[2] - other.shape[2]) // 2
        if excess > 0:
            main = self._crop(main, excess, name)
        elif excess < 0:
            other = self._crop(other, -excess, name)
        if shapes_differed:
            other = self._builder.add(conv2d(main.shape[1], kernel=1, bias=False), other, name=name + "_project")
            other = self._builder.add(_BATCH_NORM, other, name=name + "_bn")
        return self._builder.add(_ADD, main, other, name=name)

    def _crop(self, x: Tensor, margin: int, name: str) -> Tensor:
        return self._builder.add(crop(x.shape, margins=(0, 0, margin, margin)), x, name=name + "_crop")
