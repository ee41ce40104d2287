"""Decodes a genotype into graphs: one tower for training, and the whole deployed network."""

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d, crop
from hwprof.graph.graph import Graph, Node, Tensor
from hwprof.zoo.stereo.genotype import BATCH_NORM, FILTERS, SUM, Genotype

# The scores times this are the logits of training, whose first ones would else be far too large.
LOGIT_SCALE = 0.2
_IMAGE_CHANNELS = 3
_RELU, _ADD, _BATCH_NORM = ops.Activation("Relu"), ops.Binary("Add"), ops.BatchNorm(1e-3)


def tower_graph(genotype: Genotype, size: tuple[int, int] | None = None) -> Graph:
    """One tower, without padding. By default it goes from a patch to the features of its middle pixel."""
    builder = GraphBuilder()
    image = builder.input("image", (1, _IMAGE_CHANNELS, *(size or (genotype.patch,) * 2)))
    return builder.build(_Tower(builder, image).grow(genotype))


def deployed_graph(genotype: Genotype, frame: tuple[int, int], disparities: int, with_scores: bool = False) -> Graph:
    """Two standardised images in, the left one's disparity map out. The left tower owns the weights."""
    builder = GraphBuilder()
    left, right = (builder.input(name, (1, _IMAGE_CHANNELS, *frame)) for name in ("left", "right"))
    margin = (0, 0, *[genotype.patch // 2] * 2)
    features = _Tower(builder, builder.add(ops.Pad(margin, margin), left, name="pad")).grow(genotype)
    twins = {left: right}
    for name, layer, inputs, output, _, _ in tuple(builder.nodes):
        twin = twins[output] = Tensor("right_" + name, output.shape)
        builder.nodes.append(Node(twin.name, layer, tuple(map(twins.__getitem__, inputs)), twin, (), name))
    scores = builder.add(ops.Correlation(disparities), features, twins[features], name="scores")
    return builder.build(builder.add(ops.ArgMax(3), scores, name="disparity"), *[scores] * with_scores)


class _Tower:
    """ReLU comes just before each convolution but the first, so batch norms precede it and the features are linear."""

    def __init__(self, builder: GraphBuilder, image: Tensor) -> None:
        self._builder, self._image = builder, image
        self._rectified = {image.name: image}

    def grow(self, genotype: Genotype) -> Tensor:
        streams = [self._image, self._image]
        advanced = [False, False]
        for side, column, gene in genotype.active():
            name = f"{'ab'[side]}{column}"
            if gene == SUM:
                streams, advanced = [self._merge(streams[side], streams[1 - side], name)] * 2, [False, False]
                continue
            if gene == BATCH_NORM:
                streams[side] = self._builder.add(_BATCH_NORM, streams[side], name=name)
            else:
                op = conv2d(gene.filters, gene.kernel, valid=gene.operation == "valid")
                streams[side] = self._builder.add(op, self._rectify(streams[side]), name=name)
            advanced[side] = True
        if all(advanced):
            return self._merge(streams[0], streams[1], "merge")
        features = streams[advanced[1]]
        return self._builder.add(conv2d(FILTERS[0], 1), features, name="merge") if features is self._image else features

    def _rectify(self, x: Tensor) -> Tensor:
        if x.name not in self._rectified:
            self._rectified[x.name] = self._builder.add(_RELU, x, name=x.name + "_relu")
        return self._rectified[x.name]

    def _merge(self, own: Tensor, other: Tensor, name: str) -> Tensor:
        """Crops the larger to the centre, projects `other` if the two differed, and adds."""
        if own is self._image:
            own, other = other, own
        differed = own.shape != other.shape
        if excess := (own.shape[2] - other.shape[2]) // 2:
            larger = own if excess > 0 else other
            cropped = self._builder.add(
                crop(larger.shape, (0, 0, abs(excess), abs(excess))), larger, name=name + "_crop"
            )
            own, other = (cropped, other) if excess > 0 else (own, cropped)
        if differed:
            other = self._builder.add(conv2d(own.shape[1], 1, bias=False), other, name=name + "_project")
            other = self._builder.add(_BATCH_NORM, other, name=name + "_bn")
        return self._builder.add(_ADD, own, other, name=name)
