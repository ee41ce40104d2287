from random import Random

import pytest
from support import own_shapes, runtime_shapes

from hwprof.errors import InputError
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.real_time_space import REFINEMENTS, SHRINKS, RealTimeSpace
from hwprof.zoo.stereo.refinement import Refinement


def walk(space, start, steps):
    rng = Random(0)
    genotypes = [start]
    for _ in range(steps):
        genotypes.append(space.mutate(genotypes[-1], rng))
    return genotypes


def test_mutation_reaches_every_choice_and_every_network_reads_back_from_its_text():
    space = RealTimeSpace((8, 8))
    genotypes = walk(space, space.starts()[0], 4000)
    assert {genotype.preparation for genotype in genotypes} == {
        (*shrink, grey, sqrt) for shrink in SHRINKS for grey in (False, True) for sqrt in (False, True)
    }
    assert {genotype.refinement for genotype in genotypes} == set(REFINEMENTS)
    assert {gene for genotype in genotypes for gene in genotype.a[::2]} == set(space.operations)
    assert all(Genotype.parse(str(genotype)) == genotype for genotype in genotypes)


@pytest.mark.parametrize("seed", range(8))
def test_a_network_takes_and_gives_the_whole_frame_and_its_file_reads_back_alike(seed):
    space = RealTimeSpace((5 + seed, 31 - seed), 9, on_accelerator=True)
    graph = space.to_graph(space.sample(Random(seed)))
    assert own_shapes(graph) == runtime_shapes(graph)
    assert (graph.inputs[1].shape, graph.outputs[0].shape) == ((1, 3, *space.frame), (1, *space.frame))
    assert from_onnx(to_onnx(graph, random_weights(graph))).graph.macs == graph.macs


def test_the_starts_alone_span_a_hundredfold_in_work():
    space = RealTimeSpace((375, 1242))
    macs = [space.to_graph(start).macs for start in space.starts()]
    assert max(macs) > 100 * min(macs)


def test_a_given_refinement_holds_for_all_and_others_tell_networks_apart():
    fixed = RealTimeSpace((8, 8), refinement=Refinement.parse("median"))
    assert {str(fixed.refinement_of(genotype)) for genotype in walk(fixed, fixed.sample(Random(0)), 50)} == {"median"}
    free = RealTimeSpace((8, 8))
    alike = [free.starts()[0]._replace(refinement=refinement) for refinement in REFINEMENTS]
    assert len({free.identity(genotype, free.to_graph(genotype)) for genotype in alike}) == len(REFINEMENTS)


@pytest.mark.parametrize(
    "text", ["shrink0x2 valid3x8", "shrink2 valid3x8", "valid3x8 | | bn", "valid3x8 refine=refill"]
)
def test_bad_text_is_refused(text):
    with pytest.raises(InputError, match=r"no operation|Add lrcsgm"):
        Genotype.parse(text)
