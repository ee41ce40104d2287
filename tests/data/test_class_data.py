"""Every layout of labelled images gives the same arrays."""

import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hwprof.data.labelled_images.reading import read_images
from hwprof.errors import InputError

NAMES = ["ant", "bee", "cat"]
PIXELS = np.random.default_rng(0).integers(0, 256, (18, 32, 32, 3), np.uint8)
LABELS = np.repeat([0, 1, 2, 0, 1, 2], [5, 5, 5, 1, 1, 1])
PARTS = {"train": slice(15), "test": slice(15, None)}
ROWS = PIXELS.transpose(0, 3, 1, 2).reshape(18, -1)


def assert_same(data, names=NAMES):
    assert list(data.classes) == names
    for images, part in zip((data.training, data.test), PARTS.values(), strict=True):
        assert np.array_equal(images.pixels, PIXELS[part])
        assert np.array_equal(images.labels, LABELS[part])


def python_2_pickle(**entries):
    """With the opcodes of Python 2's protocol 2, which appends a long list in batches."""

    def item(value):
        if isinstance(value, list):
            return b"]q\x01" + b"".join(
                b"(" + b"".join(map(item, value[at : at + 4])) + b"e" for at in range(0, len(value), 4)
            )
        data = value.encode() if isinstance(value, str) else value
        return b"K" + bytes([data]) if isinstance(data, int) else b"T" + struct.pack("<i", len(data)) + data + b"q\x02"

    return b"\x80\x02}q\x00(" + b"".join(item(key) + item(value) for key, value in entries.items()) + b"u."


def cifar_files(layout):
    hundred = "100" in layout
    files = {}
    for part, name in zip(PARTS.values(), PARTS if hundred else ("data_batch_1", "test_batch"), strict=True):
        labels = LABELS[part].tolist()
        keys = {"fine_labels": labels, "coarse_labels": [9] * len(labels)} if hundred else {"labels": labels}
        if "binary" in layout:
            files[f"{name}.bin"] = np.column_stack([*reversed(keys.values()), ROWS[part]]).astype(np.uint8).tobytes()
        elif "saved again" in layout:
            files[name] = pickle.dumps({"filenames": ["a.png"] * 3, "data": ROWS[part], **keys})
        else:
            files[name] = python_2_pickle(batch_label="batch", **keys, data=ROWS[part].tobytes(), filenames=["a.png"])
    if "binary" in layout:
        return files | {"fine_label_names.txt" if hundred else "batches.meta.txt": "\n".join([*NAMES, "", ""]).encode()}
    meta = {"fine_label_names": NAMES, "coarse_label_names": ["animal"]} if hundred else {"label_names": NAMES}
    return files | {"meta" if hundred else "batches.meta": python_2_pickle(**meta, num_vis=3)}


@pytest.mark.parametrize("layout", ["10 binary", "100 binary", "10 python", "100 python", "100 saved again"])
def test_cifar_is_read_from_its_folder_the_one_above_and_its_archive(layout):
    folder = Path("data/cifar-files")
    folder.mkdir(parents=True)
    for name, data in cifar_files(layout).items():
        (folder / name).write_bytes(data)
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    for path in (folder, "data", "cifar.tar.gz"):
        assert_same(read_images(path))


def test_nothing_in_a_pickle_is_run():
    Path("train").write_bytes(b"cos\nmkdir\n(S'made'\ntR.")
    with pytest.raises(InputError, match="damaged"):
        read_images(".")
    assert not Path("made").exists()


@pytest.mark.parametrize("layout", ["10 binary", "100 python"])
def test_damaged_cifar_files_give_a_result_or_our_own_error(layout):
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(100):
        for name, data in cifar_files(layout).items():
            changed = bytearray(data[: rng.integers(1, len(data))] if rng.random() < 0.2 else data)
            position = rng.integers(min(len(changed), 100))
            flipped_bits = rng.integers(256)
            if rng.random() < 0.4:
                changed[position] ^= flipped_bits
            Path(name).write_bytes(changed)
        try:
            data = read_images(".")
            assert data.training.labels.max() < len(data.classes)
        except InputError:
            refused += 1
    assert 10 < refused < 100


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (lambda x: x, lambda y: y),
        (lambda x: x.transpose(0, 3, 1, 2) / 255, lambda y: np.eye(3)[y]),
        (lambda x: x.astype(np.float32), lambda y: y[:, None].astype(float)),
        (lambda x: x.astype(np.int64), lambda y: np.array(NAMES, "S")[y]),
    ],
)
def test_arrays_as_people_save_them(images, labels):
    arrays = {}
    for name, part in PARTS.items():
        arrays[f"X_{name}"] = images(PIXELS[part])
        arrays[f"y_{name}"] = labels(LABELS[part])
    np.savez("data.npz", class_names=NAMES, **arrays)
    assert_same(read_images("data.npz"))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": PIXELS}, "lacks x_train and y_train"),
        ({"x_test": PIXELS, "y_test": LABELS}, "lacks x_train and y_train"),
        ({"x": PIXELS}, "lacks y"),
        ({"x": PIXELS, "y": LABELS[1:]}, "18 images in x, but 17 labels"),
        ({"x": ROWS, "y": LABELS}, "no grey or RGB images"),
        ({"x": PIXELS - 128.0, "y": LABELS}, "from -128 to 127"),
        ({"x": PIXELS, "y": LABELS + 0.5}, "one whole number"),
        ({"x": PIXELS, "y": LABELS + 1, "class_names": NAMES}, "Count them from 0"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "Python objects"),
    ],
)
def test_bad_arrays_are_explained(arrays, cause):
    np.savez("data.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_images("data.npz")


def test_class_folders_with_the_stray_files_of_real_ones():
    for index, (image, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        folder = Path("data", "Train" if index < 15 else "val", NAMES[label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("RGBA").save(folder / f"{index:02}.PNG")
        (folder / f"._{index:02}.png").write_text("macOS")
    Path("data/Train/empty").mkdir()
    Path("data/Train/ant/notes.txt").touch()
    assert_same(read_images("data"))
    Image.new("I;16", (90, 40), 0x8000).save("data/Train/cat/zz.png")
    data = read_images("data/Train", (16, 24))
    assert (data.training.pixels.shape, data.test, data.training.pixels[-1].mean()) == ((16, 16, 24, 3), None, 128)
    Path("data/Train/bee/cut.png").write_text("no image")
    with pytest.raises(InputError, match=r"cut\.png"):
        read_images("data")


def test_kittis_folders_are_no_classes():
    for name in ("image_2", "disp_occ_0"):
        Path("kitti/training", name).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(f"kitti/training/{name}/0.png")
    with pytest.raises(InputError, match="stereo pairs"):
        read_images("kitti", None)


def test_a_class_may_be_named_train():
    for name in ("test", "train"):
        Path(name).mkdir()
        Image.fromarray(PIXELS[0]).save(f"{name}/a.jpg")
    assert read_images(".").classes == ["test", "train"]


def test_the_split_holds_out_each_class_and_shares_no_image():
    np.savez("data.npz", x=PIXELS, y=LABELS)
    training, held_out = read_images("data.npz").training.split()
    assert sorted(held_out.labels) == [0, 1, 2]
    assert sorted(map(bytes, [*training.pixels, *held_out.pixels])) == sorted(map(bytes, PIXELS))
