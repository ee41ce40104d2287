"""The ranking of channels, the least-squares repair, agreement, and distillation."""

import numpy as np
import pytest
from sklearn.metrics import r2_score
from small_networks import NETWORKS, exported, inputs_for
from support import parse, run_onnx

from hwprof.budget import Budget
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.tasks.shrink.agreement import Reference, unexplained_shares
from hwprof.nas.tasks.shrink.distilling import training
from hwprof.nas.tasks.shrink.int8 import quantised
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Form
from hwprof.nas.tasks.shrink.repair import ranking
from hwprof.nas.tasks.shrink.repair.activations import Activations
from hwprof.nas.tasks.shrink.repair.harms import measure_harms
from hwprof.nas.tasks.shrink.repair.refitting import refitted
from hwprof.nas.tasks.shrink.repair.rows import choose_places, patches_at, rows_at
from hwprof.nas.tasks.shrink.samples.reading import Samples


def samples_for(name, count, seed=0):
    return Samples({key: values[:, None] for key, values in inputs_for(name, count, seed).items()})


def half_of(name, count=96):
    """Returns the original, and its half-width model after inheriting weights, with that one's plan and units."""
    samples = samples_for(name, count)
    original = Original(exported(name), samples.first_call, {})
    rankings = ranking.rank_units(original, samples.inputs)
    plan = original.uncut._replace(widths=tuple(width // 2 for width in original.uncut.widths))
    is_kept = original.kept_units(plan, [one.order for one in rankings])
    model = original.model
    for one, width in zip(rankings, plan.widths, strict=True):
        model = one.folded(model, width)
    return original, original.cut(model, plan, is_kept), plan, is_kept


def two_layers(first, second, count=4000):
    text = f"(float[1,{len(first)}] x) => (y) {{ a = MatMul(x, v) b = Relu(a) y = MatMul(b, w) }}"
    inputs = {"x": np.random.default_rng(1).standard_normal((count, 1, len(first)), np.float32)}
    model = parse(text, v=first.astype(np.float32), w=second.astype(np.float32))
    return Original(model, {"x": inputs["x"][0]}, {}), inputs


def test_the_order_and_the_errors_are_those_of_trying_every_channel_by_least_squares(monkeypatch):
    monkeypatch.setattr(ranking, "_LEAST_NOISE_SHARE", 0)
    monkeypatch.setattr(ranking, "_NOISE_SHARE_AT_ONE_ROW_EACH", 0)
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((6, 12)), rng.standard_normal((12, 3))
    original, inputs = two_layers(first, second, count=500)
    (found,) = ranking.rank_units(original, inputs)
    hidden = np.maximum(inputs["x"][:, 0] @ first, 0)

    def error(channels):
        return np.linalg.lstsq(hidden[:, channels], hidden @ second)[1].sum()

    kept = list(range(12))
    errors = {}
    while len(kept) > 1:
        kept.remove(min(kept, key=lambda gone: error([one for one in kept if one != gone])))
        assert set(original.channels.groups[0].units[kept]) == set(found.order[: len(kept)])
        errors[len(kept)] = error(kept)
    ratios = [found.errors[width] / value for width, value in errors.items()]
    assert ratios == pytest.approx([ratios[0]] * len(ratios), rel=0.01)


def test_of_two_copies_of_a_channel_one_goes_at_no_cost_however_large_its_weights():
    rng = np.random.default_rng(0)
    base = rng.standard_normal((64, 64))
    original, inputs = two_layers(np.hstack([base, 50 * base]), rng.standard_normal((128, 4)))
    (found,) = ranking.rank_units(original, inputs)
    assert len(set((found.order[:64] - found.order.min()) % 64)) == 64
    expected, folded = (
        Activations(inputs).get(model, ["y"])[0] for model in (original.model, found.folded(original.model, 64))
    )
    assert r2_score(expected[:, 0], folded[:, 0]) > 0.999


@pytest.mark.parametrize(
    "attributes",
    [
        "pads=[1,0,2,1], strides=[2,1]",
        'auto_pad="SAME_UPPER", strides=[2,2]',
        'auto_pad="SAME_LOWER"',
        "dilations=[2,1]",
    ],
)
def test_patches_times_weights_give_the_convolution(attributes):
    rng = np.random.default_rng(0)
    model = parse(
        f"(float[2,3,8,7] x) => (y) {{ y = Conv<{attributes}>(x, w) }}", w=rng.random((4, 3, 3, 2), np.float32)
    )
    inputs = {"x": rng.random((1, 2, 3, 8, 7), np.float32)}
    original = Original(model, {"x": inputs["x"][0]}, {})
    (layer,) = original.layers
    result = run_onnx(model, {"x": inputs["x"][0]})[0][None]
    places = choose_places(layer, result, inputs, 1000, rng)
    found = np.einsum("rti,oit->ro", patches_at(layer, inputs["x"], result, places), layer.matrix(original.model))
    np.testing.assert_allclose(found, rows_at(layer, result, places), rtol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_each_step_of_the_repair_brings_unseen_outputs_nearer(name):
    original, inherited, plan, is_kept = half_of(name)
    reference = Reference(original, samples_for(name, 40, seed=1))
    fitted = refitted(original, inherited, plan, is_kept, samples_for(name, 96).inputs)
    only_cut = original.cut(original.model, plan, is_kept)
    scores = [reference.score(model, plan.form).accuracy for model in (only_cut, inherited, fitted)]
    assert scores[0] < scores[1] <= scores[2] + 0.005
    assert scores[2] > 0.7


def test_the_head_of_a_model_with_a_smaller_input_follows_the_original_at_its_full_size():
    samples = samples_for("resnet", 128)
    original = Original(exported("resnet"), samples.first_call, {})
    plan = original.uncut._replace(form=Form((16, 16)))
    is_kept = original.kept_units(plan)
    cut = original.cut(original.model, plan, is_kept)
    reference = Reference(original, samples_for("resnet", 40, seed=1))
    fitted = refitted(original, cut, plan, is_kept, samples.inputs)
    before, after = (1 - reference.score(model, plan.form).accuracy for model in (cut, fitted))
    assert after < before / 2


def test_a_block_that_adds_nothing_has_no_harm():
    samples = samples_for("resnet", 16)
    original = Original(exported("resnet"), samples.first_call, {})
    last = [layer for layer in original.layers if layer.name in original.blocks[0].nodes][-1]
    original.model = original.model.with_constants(
        {name: 0 * original.model.constants[name] for name in (last.weight, last.bias)}
    )
    harms = measure_harms(
        original, ranking.rank_units(original, samples.inputs), samples.inputs, Budget(60), lambda _: None
    )
    assert harms.of_blocks[0] < 1e-6 < 0.01 < harms.of_blocks[1]


def test_agreement_is_r_squared_and_leaves_out_padding():
    rng = np.random.default_rng(0)
    expected = rng.standard_normal((30, 1, 6, 4)) + 10
    found = expected + 0.3 * rng.standard_normal(expected.shape)
    mask = np.arange(6) < rng.integers(1, 7, (30, 1, 1))
    found[~mask] = 1e6
    (share,) = unexplained_shares([expected], [found], {"attention_mask": mask})
    assert 1 - share == pytest.approx(r2_score(expected[mask], found[mask], multioutput="variance_weighted"))
    assert unexplained_shares([expected], [found * np.nan], {}) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet", "inverted", "grouped", "shuffled", "encoder"])
def test_keras_computes_what_onnx_runtime_does(name):
    choose_backend()
    original, model, plan, is_kept = half_of(name, count=16)
    distillation = training.Distillation(original, model, plan.form, is_kept, samples_for(name, 16))
    assert distillation.mismatch() < 1e-6


@pytest.mark.slow
def test_distilling_brings_unseen_outputs_nearer_and_names_what_it_cannot_train(monkeypatch):
    monkeypatch.setattr(training, "_MOST_EPOCHS", 10)
    original, model, plan, is_kept = half_of("inverted")
    training.require_trainable(original)
    reference = Reference(original, samples_for("inverted", 40, seed=1))
    distillation = training.Distillation(original, model, plan.form, is_kept, samples_for("inverted", 96))
    trained, updates = distillation.run(Budget(1e6), seed=0)
    before, after = (1 - reference.score(one, plan.form).accuracy for one in (model, trained))
    assert updates == 120
    assert after < 0.9 * before
    with pytest.raises(training.NotTrainableError, match="ConvTranspose"):
        training.require_trainable(half_of("detector", count=8)[0])


def test_one_wrecked_output_among_many_sets_the_agreement_and_a_single_channel_is_refitted():
    rng = np.random.default_rng(0)
    outputs = [f"y{index}" for index in range(8)]
    heads = " ".join(f"p{name} = MatMul(a, w{name}) {name} = Add(p{name}, b)" for name in outputs)
    weights = {f"w{name}": rng.standard_normal((32, 1), np.float32) for name in outputs}
    text = f"(float[1,4] x) => ({', '.join(outputs)}) {{ a = MatMul(x, v) {heads} }}"
    samples = Samples({"x": rng.standard_normal((500, 1, 4), np.float32)})
    model = parse(text, v=rng.standard_normal((4, 32), np.float32), b=(1,), **weights)
    original = Original(model, samples.first_call, {})
    reference = Reference(original, samples)
    assert reference.score(original.model.with_constants({"wy3": -weights["wy3"]}), Form()).accuracy == 0
    plan = original.uncut._replace(widths=(8,))
    is_kept = original.kept_units(plan)
    fitted = refitted(original, original.cut(original.model, plan, is_kept), plan, is_kept, samples.inputs)
    assert reference.score(fitted, Form()).accuracy > 0.95


def test_quantising_leaves_the_joining_of_boxes_and_scores_in_floats():
    samples = samples_for("detector", 16)
    original = Original(exported("detector"), samples.first_call, {})
    expected, found = (
        run_onnx(model.to_onnx(), samples.first_call)[0][:, 4:]
        for model in (original.model, quantised(original.model, samples, original, Form()))
    )
    np.testing.assert_allclose(found, expected, atol=0.05)
