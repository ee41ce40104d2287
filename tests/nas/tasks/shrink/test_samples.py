"""The layouts of `shrink --data`, and the messages for data that cannot be used."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import parse

from hwprof.errors import InputError
from hwprof.nas.tasks.classification.scaling import parse_scaling
from hwprof.nas.tasks.shrink.samples.images import ImageInput
from hwprof.nas.tasks.shrink.samples.reading import Samples, read_samples
from hwprof.nas.tasks.shrink.samples.tokens import with_other_tokens
from hwprof.nas.tasks.shrink.surgery.model import EditableModel

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)
PREPARED = PIXELS.transpose(0, 3, 1, 2) / 255
LABELS = np.arange(40) // 10


def read(path, inputs="float[N,3,16,16] Image", scaling=None, shapes=None, values=None):
    model = parse(f"({inputs}) => (y) {{ y = Identity({inputs.split()[-1]}) }}")
    return read_samples(Path(path), model, shapes or {}, values or {}, scaling and parse_scaling(scaling))


def save_each(write, suffix, by_class=False):
    for index in range(40):
        folder = Path("data", f"class {LABELS[index]}" if by_class else "")
        folder.mkdir(parents=True, exist_ok=True)
        write(folder / f"{index:02}{suffix}", index)
    Path("data/.DS_Store").write_text("x")
    return "data"


def saved(name, *arrays, **named):
    (np.save if name.endswith("npy") else np.savez)(name, *arrays, **named)
    return name


def as_png(path, index):
    Image.fromarray(PIXELS[index]).save(path)


@pytest.mark.parametrize(
    ("write", "scaling", "has_labels"),
    [
        (lambda: saved("a.npy", PREPARED), None, False),
        (lambda: saved("a.npy", PREPARED[:, None]), None, False),
        (lambda: saved("a.npz", PREPARED), None, False),
        (lambda: saved("a.npz", IMAGE=PREPARED, labels=LABELS), None, True),
        (lambda: saved("a.npz", x_train=PREPARED, y_train=LABELS[:, None], x_test=PREPARED[:2]), None, True),
        (lambda: save_each(lambda path, index: np.save(path, PREPARED[index : index + 1]), ".npy"), None, False),
        (lambda: save_each(lambda path, index: np.savez(path, x=PREPARED[index], y=LABELS[index]), ".npz"), None, True),
        (lambda: saved("a.npz", x_train=PIXELS, y_train=LABELS), "0..1", True),
        (lambda: saved("a.npy", PIXELS), "0..1", False),
        (lambda: save_each(as_png, ".PNG"), "0..1", False),
        (lambda: save_each(as_png, ".png", by_class=True), "0..1", True),
    ],
)
def test_every_layout_gives_the_same_calls(write, scaling, has_labels):
    samples = read(write(), scaling=scaling)
    calls = samples.inputs["Image"]
    assert (calls.shape, calls.dtype) == ((40, 1, 3, 16, 16), np.float32)
    indices = np.abs(calls - PREPARED).max(axis=(2, 3, 4)).argmin(axis=1)
    np.testing.assert_allclose(calls[:, 0], PREPARED[indices], atol=1e-6)
    assert sorted(indices) == list(range(40))
    assert samples.labels.ravel().tolist() == LABELS[indices].tolist() if has_labels else samples.labels is None


def test_the_data_gives_dynamic_sizes_and_is_grouped_into_a_fixed_batch():
    tokens = np.arange(43 * 7).reshape(43, 7)
    path = saved("a.npz", ids=tokens, mask=tokens > 3)
    samples = read(path, "int64[batch,length] ids, int32[batch,length] mask, int64 rate", values={"rate": 8})
    assert {name: (values.shape, values.dtype.name) for name, values in samples.inputs.items()} == {
        "ids": ((43, 1, 7), "int64"),
        "mask": ((43, 1, 7), "int32"),
        "rate": ((43,), "int64"),
    }
    assert read(path, "int64[4,7] ids").inputs["ids"].shape == (10, 4, 7)
    assert read(path, "int64[batch,length] ids", shapes={"batch": 2}).inputs["ids"].shape == (21, 2, 7)


@pytest.mark.parametrize(
    ("write", "options", "message"),
    [
        (lambda: "nothing.npz", {}, "There is no nothing.npz"),
        (lambda: saved("a.npy", PREPARED[:10]), {}, "10 different inputs.*at least 32"),
        (lambda: saved("a.npy", PREPARED[:2].repeat(50, axis=0)), {}, "2 different inputs"),
        (lambda: saved("a.npy", PREPARED[:0]), {}, "0 different inputs"),
        (lambda: saved("a.npy", PREPARED[..., :8]), {}, "40x3x16x8.*Save it as Nx3x16x16"),
        (lambda: saved("a.npy", PIXELS), {}, "--scaling"),
        (lambda: saved("a.npy", PIXELS.transpose(0, 3, 1, 2)), {}, "is bytes.*--scaling"),
        (lambda: save_each(as_png, ".png"), {}, "holds images.*--scaling"),
        (lambda: saved("a.npy", PREPARED - 1), {"scaling": "0..1"}, "must be images"),
        (lambda: saved("a.npy", np.where(PREPARED, PREPARED, np.nan)), {}, "not finite"),
        (lambda: saved("a.npy", np.array([{}] * 40)), {}, "Python objects"),
        (lambda: saved("a.npz", a=PREPARED, b=PREPARED), {}, "no array for the input 'Image', only 'a', 'b'"),
        (lambda: saved("a.npz", a=LABELS, b=LABELS[1:]), {"inputs": "int64[1] a, int64[1] b"}, "40 of 'a', 39 of 'b'"),
        (lambda: saved("a.npy", np.arange(40) / 3), {"inputs": "int64[1] a"}, "does not fit the type int64"),
        (lambda: saved("a.npy", np.arange(40).astype(str)), {"inputs": "int64[1] a"}, "token ids"),
        (lambda: saved("a.npy", PIXELS), {"inputs": "int64[1] a", "scaling": "0..1"}, "one grey or RGB image"),
        (lambda: save_each(lambda path, index: np.save(path, np.ones(index + 1)), ".npy"), {}, "Pad or resize"),
    ],
)
def test_unusable_data_gets_its_cure(write, options, message):
    with pytest.raises(InputError, match=message):
        read(write(), **options)


def test_images_are_resized_as_pillow_does_it():
    image = ImageInput.among({"x": (1, 16, 16, 3)})
    resized = image.resized({"x": PIXELS[:2, None].astype(np.float32)}, (12, 10))["x"]
    expected = Image.fromarray(PIXELS[1]).resize((10, 12), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resized[1, 0], expected, atol=1.01)


def test_text_gains_words_from_all_of_the_vocabulary_and_keeps_its_markers_and_other_inputs():
    text = """(int64[1,8] ids, int64[1,8] types) => (y) {
        cast = Cast<to=6>(ids) a = Gather(words, cast) b = Gather(kinds, types) y = Add(a, b)
    }"""
    model = EditableModel.of(parse(text, words=(2000, 4), kinds=(2, 4)))
    ids = np.random.default_rng(0).integers(100, 200, (50, 1, 8))
    ids[..., 0] = 7
    ids[..., 6:] = 0
    widened = with_other_tokens(Samples({"ids": ids.copy(), "types": ids % 2}), model).inputs
    repeats = len(widened["ids"]) // 50
    assert 1900 < len(np.unique(widened["ids"])) <= widened["ids"].max() + 1 <= 2000
    assert (widened["ids"][..., [0, 6, 7]] == [7, 0, 0]).all()
    assert (widened["types"] == np.tile(ids % 2, (repeats, 1, 1))).all()
    assert (widened["ids"] == np.tile(ids, (repeats, 1, 1))).all(axis=(1, 2)).mean() > 0.25
