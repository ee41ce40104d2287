"""Images as people have them give the pixels that a viewer shows, in every command."""

from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image
from support import parse, save

import hwprof
from hwprof.data.labelled_images.reading import read_images
from hwprof.data.stereo.images import read_disparity, read_views, write_disparity

PICTURE = np.zeros((12, 20, 3), np.uint8)
PICTURE[:, 8:] = 255


def turned(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PICTURE).rotate(90, expand=True).save(path, exif=exif)


def drawing(value):
    def write(path):
        alpha = 255 * (PICTURE[..., :1] == value).astype(np.uint8)
        Image.fromarray(np.concatenate([np.full_like(PICTURE, value), alpha], axis=2)).save(path)

    return write


def deep(bits, channels):
    return lambda path: cv2.imwrite(str(path), PICTURE[..., :channels].astype(np.uint16) << (bits - 8))


WRITERS = {
    "turned.png": turned,
    "turned.jpg": turned,
    "black on nothing.png": drawing(0),
    "white on nothing.png": drawing(255),
    "plain.gif": Image.fromarray(PICTURE).save,
    "plain.JFIF": lambda path: Image.fromarray(PICTURE).save(path, "JPEG"),
    "10 bits.png": deep(10, 1),
    "12 bits.tif": deep(12, 1),
    "12 bits in colour.png": deep(12, 3),
    "16 bits in colour.tif": deep(16, 3),
    "float.tif": Image.fromarray(PICTURE[..., 0] / np.float32(250)).save,
}


def in_classes(write, name):
    for label in "ab":
        Path("data", label).mkdir(parents=True, exist_ok=True)
        write(Path("data", label, name))


@pytest.mark.parametrize("name", WRITERS)
def test_classes_and_stereo_views_are_read_alike(name):
    in_classes(WRITERS[name], name)
    for pixels in (*read_images("data").training.pixels, *read_views(Path("data/a", name), Path("data/b", name))):
        assert pixels.shape == PICTURE.shape
        assert np.abs(pixels.astype(int) - PICTURE).max() <= 8


def test_a_dark_image_among_twelve_bit_ones_stays_dark():
    in_classes(deep(12, 1), "bright.png")
    in_classes(deep(8, 1), "dark.png")
    assert read_images("data").training.pixels.max(axis=(1, 2, 3)).tolist() == [254, 16, 254, 16]


def test_unknown_disparities_stay_unknown():
    Image.fromarray(np.array([[np.nan, 7]], np.float32)).save("float.tif")
    Image.fromarray(np.array([[[0, 0], [7, 255]]], np.uint8)).save("transparent.png")
    write_disparity(np.array([[300.0, 7]]), Path("too far.png"))
    for name in ("float.tif", "transparent.png", "too far.png"):
        np.testing.assert_array_equal(read_disparity(Path(name), None), [[np.nan, 7]])


def test_a_thumbnail_does_not_set_the_size():
    in_classes(Image.fromarray(PICTURE).save, "1.png")
    Image.new("RGB", (4, 4)).save("data/a/0.png")
    assert read_images("data").training.frame == (12, 20)


def test_files_that_are_skipped_are_counted_and_unreadable_images_refused():
    in_classes(Image.fromarray(PICTURE).save, "1.png")
    in_classes(Path.touch, "labels.txt")
    in_classes(Path.touch, "Thumbs.db")
    assert read_images("data").warnings[0].startswith("2 files")
    Path("data/c").mkdir()
    Path("data/c/photo.HEIC").touch()
    with pytest.raises(hwprof.InputError, match=r"photo\.HEIC"):
        read_images("data")


@pytest.mark.parametrize(
    ("scaling", "threshold"),
    [("0..255", 100), ("0..1", 100 / 255), ("-1..1", -0.2), ("imagenet", -0.4), ("0.2/0.1", 1.9), ("caffe", -4)],
)
def test_a_classifier_from_elsewhere_gets_the_scaling_that_is_named(scaling, threshold, cli):
    """It tells grey 90 from grey 110, by a threshold on the first channel."""
    model = parse("(float[1,3,4,4] x) => (float[1,2] y) { p = GlobalAveragePool(x) f = Flatten(p) y = Gemm(f, w, b) }")
    for name, values in (("w", [[0, 1], [0, 0], [0, 0]]), ("b", [threshold, 0])):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(values, "f"), name))
    np.savez("grey.npz", x=np.repeat([90, 110], 16).reshape(2, 4, 4), y=[0, 1])
    command = "evaluate", save(model), "--data", "grey.npz", "--json"
    assert "--scaling" in cli(*command, status=2).value["error"]
    assert cli(*command, f"--scaling={scaling}").value["accuracy"] == 1
