"""Decodes a genotype into graphs: one tower for training, both towers for a CPU, and the whole deployed network."""

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d, crop
from hwprof.graph.graph import Graph, Node, Tensor, from_fields
from hwprof.zoo.stereo.genotype import BATCH_NORM, SUM, Genotype, Preparation

# The scores times this are the logits of training, whose first ones would else be far too large.
LOGIT_SCALE = 0.2
# This is added under the root of a `sqrt` preparation, so that the noise of the darkest pixels does not swamp the rest.
SQRT_OFFSET = 0.02
_IMAGE_CHANNELS = 3
# The features of a tower that has no convolution of its own.
_FALLBACK_FILTERS = 32
# A node is named for its list and its column, like "a0".
_LIST_NAMES = ("a", "b")
_RELU = ops.Activation("Relu")
_ADD = ops.Binary("Add")
_BATCH_NORM = ops.BatchNorm(epsilon=1e-3)


def tower_graph(genotype: Genotype, size: tuple[int, int] | None = None) -> Graph:
    """Returns one tower, without padding, for prepared images of this height and width.

    By default it goes from a patch to the features of its middle pixel.
    """
    height, width = size or (genotype.patch, genotype.patch)
    builder = GraphBuilder()
    image = builder.input("image", (1, genotype.preparation.channels, height, width))
    return builder.build(_Tower(builder, image).grow(genotype))


def towers_graph(genotype: Genotype, matched_frame: tuple[int, int]) -> Graph:
    """Returns both towers, from prepared and padded images to features of the size `matched_frame`.

    This is all that a runtime on the host's own CPU does. hwprof's compiled code is quicker at the rest.
    """
    height, width = (side + genotype.patch - 1 for side in matched_frame)
    builder = GraphBuilder()
    left = builder.input("left", (1, genotype.preparation.channels, height, width))
    right = builder.input("right", left.shape)
    features = _Tower(builder, left).grow(genotype)
    return builder.build(features, _add_right_tower(builder, left, right)[features])


def deployed_graph(genotype: Genotype, frame: tuple[int, int], disparities: int, with_scores: bool = False) -> Graph:
    """Returns the whole network, from two standardised images to the left one's disparity map.

    The left tower owns the weights. With `with_scores`, the scores at the matched size are a second output.
    """
    preparation = genotype.preparation
    builder = GraphBuilder()
    left = builder.input("left", (1, _IMAGE_CHANNELS, *frame))
    right = builder.input("right", (1, _IMAGE_CHANNELS, *frame))
    margin = genotype.patch // 2
    margins = (0, 0, margin, margin)
    pad = ops.Pad(before=margins, after=margins, mode="edge" if preparation.repeats_edges else "constant")
    padded = builder.add(pad, _prepare(builder, left, preparation), name="pad")
    features = _Tower(builder, padded).grow(genotype)
    twins = _add_right_tower(builder, left, right)
    correlation = ops.Correlation(preparation.matched_disparities(disparities))
    scores = builder.add(correlation, features, twins[features], name="scores")
    disparity = builder.add(ops.ArgMax(axis=3), scores, name="winners" if preparation.shrinks else "disparity")
    if preparation.shrinks:
        disparity = _enlarge(builder, disparity, preparation, frame)
    return builder.build(disparity, scores) if with_scores else builder.build(disparity)


def _prepare(builder: GraphBuilder, image: Tensor, preparation: Preparation) -> Tensor:
    if preparation.shrinks:
        # A frame that is smaller than a block is one block.
        block = min(preparation.rows, image.shape[2]), min(preparation.columns, image.shape[3])
        pool = ops.Pool(kernel=block, stride=block, pads=(0,) * 4, dilation=(1, 1), function="Average", ceil=True)
        image = builder.add(pool, image, name="shrink")
    if preparation.grey:
        image = builder.add(ops.Reduce("Mean", axes=(1,)), image, name="grey")
    if preparation.sqrt:
        darkest = builder.add(ops.Reduce("Min", axes=(1, 2, 3)), image, name="darkest")
        offset = builder.add(ops.Constant((), SQRT_OFFSET), name="offset")
        floor = builder.add(ops.Binary("Sub"), darkest, offset, name="floor")
        brightness = builder.add(ops.Binary("Sub"), image, floor, name="brightness")
        image = builder.add(ops.Activation("Sqrt"), brightness, name="sqrt")
    return image


def _enlarge(builder: GraphBuilder, winners: Tensor, preparation: Preparation, frame: tuple[int, int]) -> Tensor:
    """Gives each pixel of the frame the disparity of its block, in the frame's pixels. Runtimes resize only floats."""
    _, height, width = winners.shape
    x = builder.add(ops.Opaque("Cast", winners.shape, "float32"), winners, name="as_floats")
    x = builder.add(ops.Reshape((1, 1, height, width)), x, name="as_image")
    factor = builder.add(ops.Constant((), float(preparation.columns)), name="factor")
    x = builder.add(ops.Binary("Mul"), x, factor, name="in_frame_pixels")
    x = builder.add(ops.Resize((1, 1, height * preparation.rows, width * preparation.columns)), x, name="enlarge")
    if x.shape[2:] != frame:
        x = builder.add(ops.Slice(starts=(0,) * 4, stops=(1, 1, *frame), steps=(1,) * 4), x, name="to_frame")
    x = builder.add(ops.Reshape((1, *frame)), x, name="as_map")
    return builder.add(ops.Opaque("Cast", x.shape, winners.dtype), x, name="disparity")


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
            return self._builder.add(conv2d(_FALLBACK_FILTERS, kernel=1), features, name="merge")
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
