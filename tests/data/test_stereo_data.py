import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hwprof.data.stereo.pairs import split_pairs
from hwprof.data.stereo.reading import read_pairs
from hwprof.errors import InputError

SCENE = np.random.default_rng(0).integers(0, 256, (30, 456), np.uint8)
LEFT, RIGHT = SCENE[:, :450], SCENE[:, 6:]
# The top rows are unknown, so that a map which is read upside down differs.
TRUTH = np.where(np.arange(30)[:, None] < 4, 0, np.full((30, 450), 6))
KITTI_PNG = (TRUTH * 256).astype(np.uint16)
COLOURED = [view[..., None].repeat(3, axis=2) for view in (LEFT, RIGHT)]


def write(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".pfm":
        rows = np.where(pixels > 0, pixels, np.inf)[::-1].astype("<f4")
        path.write_bytes(b"Pf\n450 30\n-0.003922\n" + rows.tobytes())
    elif path.suffix == ".npy":
        np.save(path, pixels)
    else:
        Image.fromarray(pixels).save(path)


@pytest.mark.parametrize(
    ("names", "images"),
    [
        ("training/image_2/0_10.png training/image_3/0_10.png training/disp_occ_0/0_10.png", (*COLOURED, KITTI_PNG)),
        ("image_0/0_10.png image_1/0_10.png disp_occ/0_10.png image_0/0_11.png", (LEFT, RIGHT, KITTI_PNG, LEFT)),
        ("colored_0/0_10.png colored_1/0_10.png disp_noc/0_10.png", (*COLOURED, KITTI_PNG)),
        ("trainingQ/a/im0.png trainingQ/a/im1.png trainingQ/a/disp0GT.pfm", (*COLOURED, TRUTH)),
        ("im2.ppm im6.ppm disp2.pgm", (*COLOURED, (TRUTH * 4).astype(np.uint8))),
        ("im2.ppm im6.ppm disp2.pgm im0.ppm im1.ppm", (*COLOURED, (TRUTH * 4).astype(np.uint8), RIGHT, RIGHT)),
        (
            "image_0/0.png image_1/0.png disp_occ/0.png image_2/0.png image_3/0.png",
            (LEFT, RIGHT, KITTI_PNG, LEFT, LEFT),
        ),
        ("a/view1.png a/view5.png a/disp1.png", (*COLOURED, (TRUTH * 3).astype(np.uint8))),
        ("Left/a.PNG Right/A.bmp Disparity/a.npy", (LEFT, RIGHT, TRUTH)),
        ("a_left.png a_right.png a_disp.png", (LEFT * np.uint16(16), RIGHT * np.uint16(16), KITTI_PNG)),
        ("left.png right.png disparity.png", (LEFT, RIGHT, TRUTH.astype(np.uint8))),
    ],
)
def test_every_layout_gives_the_same_pair(names, images):
    for name, pixels in zip(names.split(), images, strict=True):
        write(Path("data", name), pixels)
    (pair,) = read_pairs("data")
    np.testing.assert_array_equal([pair.left, pair.right], COLOURED)
    np.testing.assert_array_equal(pair.truth, np.where(TRUTH, TRUTH, np.nan))


def test_a_wrong_scale_is_found_and_can_be_given():
    for name, pixels in (("left", LEFT), ("right", RIGHT), ("disparity", (TRUTH * 16).astype(np.uint16))):
        write(Path("data", name, "a.png"), pixels)
    with pytest.raises(InputError, match=r"16 times too small\. Give --disparity-scale"):
        read_pairs("data")
    assert np.nanmax(read_pairs("data", scale=16)[0].truth) == 6


def test_real_kitti_reads_as_its_source_describes(real_stereo):
    training, held_out = split_pairs(read_pairs(real_stereo / "kitti2015"))
    assert [int(pair.name[:6]) for pair in held_out] == [150, 152, 155, 156, 157]
    assert (len(training), training[0].frame, held_out[2].frame) == (13, (375, 1242), (370, 1224))
    assert max(np.nanmax(pair.truth) for pair in training + held_out) == pytest.approx(111.7, abs=0.05)


def test_real_middlebury_reads_as_its_source_describes(real_stereo):
    pairs = {pair.name: pair for pair in read_pairs(real_stereo / "middlebury")}
    ranges = {"Adirondack": 80, "Aloe": 80, "Cones": 64, "Venus": 32}
    assert list(pairs) == list(ranges)
    assert all(ranges[name] / 2 < np.nanmax(pair.truth) < ranges[name] for name, pair in pairs.items())
    assert set(pairs["Adirondack"].truths) == {"noc", "occ"}


def test_a_single_pair_holds_out_a_band_of_rows():
    (pair,) = read_pairs(None)
    (top, bottom), (band,) = split_pairs([pair])
    np.testing.assert_array_equal(np.concatenate([top.left, band.left, bottom.left]), pair.left)
    assert band.frame == (125, 741)
    assert not np.isinf(pair.truth).any()


def swap_views(left):
    right = left.parent.with_name("image_3") / left.name
    contents = left.read_bytes(), right.read_bytes()
    right.write_bytes(contents[0])
    left.write_bytes(contents[1])


@pytest.mark.parametrize(
    ("folder", "damage", "message"),
    [
        ("image_3", Path.unlink, "has no right image"),
        ("image_2", swap_views, "frame 000001_10 are swapped"),
        ("image_2", lambda path: path.write_bytes(path.read_bytes()[:200]), "Cannot read the image"),
        ("image_2", lambda path: Image.new("RGB", (9, 9)).save(path), "views differ in size"),
        ("image_2", lambda path: shutil.copy(path, path.with_suffix(".jpg")), "Keep one"),
        ("disp_noc_0", lambda path: Image.new("L", (9, 9)).save(path), "9x9 against 41x200"),
        ("disp_noc_0", lambda path: Image.new("RGB", (200, 41), "red").save(path), "colour picture"),
        ("disp_noc_0", lambda path: shutil.rmtree(path.parent), "no ground truth, like KITTI's testing"),
    ],
)
def test_damaged_data_is_named(folder, damage, message, kitti):
    damage(kitti / "training" / folder / "000001_10.png")
    with pytest.raises(InputError, match=message):
        read_pairs(kitti)
