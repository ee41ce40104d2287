from support import read

from hwprof.graph.fusion import FusionRules, learn_fusion

RESIDUAL = """(float[1,8,9,9] x) => (y) {
    a = Conv(x, w) n = BatchNormalization(a, v, v, v, v) r = Relu(n)
    b = Conv(r, w) s = Add(x, b) y = Relu(s) dead = Conv(x, w)
}"""


def residual():
    return read(RESIDUAL, w=(8, 8, 1, 1), v=(8,))


def fused(rules, graph):
    return [kernel.label for kernel in rules.kernels(graph) if kernel.nodes]


def test_default_rules_fuse_only_what_every_runtime_does():
    assert fused(FusionRules(), residual()) == ["Conv+BatchNorm+Relu", "Conv", "Add+Relu"]


def test_dead_nodes_are_a_rule_of_the_device():
    assert fused(FusionRules(drops_dead_nodes=False), residual())[-1] == "Conv"


def test_rules_follow_the_majority_of_reports():
    graph = residual()
    merged = [("a", "n", "r"), ("b", "s", "y")]
    apart = [(name,) for name in "anrbsy"]
    rules = learn_fusion([(graph, merged), (graph, merged), (graph, apart)])
    assert fused(rules, graph) == ["Conv+BatchNorm+Relu", "Conv+Add+Relu"]
    assert fused(learn_fusion([(graph, apart)]), graph) == ["Conv", "BatchNorm", "Relu", "Conv", "Add", "Relu"]


def test_a_function_that_was_never_seen_is_a_kernel_of_its_own():
    rules = learn_fusion([(residual(), [("a", "n", "r"), ("b", "s", "y")])])
    graph = read("(float[1,8,9,9] x) => (y) { a = Conv(x, w) y = Sin(a) }", w=(8, 8, 1, 1))
    assert fused(rules, graph) == ["Conv", "Sin"]


def test_a_result_that_is_read_elsewhere_ends_its_kernel():
    graph = read("(float[1,8,9,9] x) => (a, y) { a = Conv(x, w) y = Relu(a) }", w=(8, 8, 1, 1))
    assert fused(FusionRules(), graph) == ["Conv", "Relu"]


def test_kernels_know_their_neighbours():
    kernels = FusionRules().kernels(residual())
    assert [(k.producer, k.kind, k.consumer) for k in kernels if k.nodes] == [
        ("input", "pointwise", "pointwise"),
        ("pointwise", "pointwise", "elementwise"),
        ("input", "elementwise", "output"),
    ]
