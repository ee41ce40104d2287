import numpy as np
import pytest
from PIL import Image
from support import conv_model, parse, save

from hwprof.data.stereo import read_pairs, split_pairs
from hwprof.errors import InputError
from hwprof.nas.stereo.crops import WIDTH, CropSampler
from hwprof.nas.stereo.scoring import wrong_pixels


def test_a_pixel_is_wrong_only_past_both_3_pixels_and_5_percent():
    truth = np.array([10, 10, 100, 100, np.nan, 10])
    estimate = np.array([13, 13.1, 105, 105.1, 50, np.nan])
    assert wrong_pixels(estimate, truth).tolist() == [False, True, False, True, False, True]


def test_evaluate_pools_pixels_over_all_frames_or_those_named(kitti, cli):
    fours = """(float[1,3,H,W] l, float[1,3,H,W] r) => (y) {
        m = ReduceMean<axes=[1]>(l) s = Shape(m) y = ConstantOfShape<value = float[1] {4}>(s)
    }"""
    model = save(parse(fours))
    known = [(40 + number) * (195 - number) for number in range(4)]
    assert cli("evaluate", model, "--data", kitti, "--json").value["d1_raw"] == pytest.approx(
        100 * known[3] / sum(known)
    )
    for names in (["3"], ["000003_10.png"], ["000003,3"]):
        assert cli("evaluate", model, "--data", kitti / "training", "--frames", *names, "--json").value["d1_raw"] == 100
    assert "no frame '9'" in cli("evaluate", model, "--data", kitti, "--frames", 9, status=2).stderr
    assert "left and a right image" in cli("evaluate", save(conv_model()), "--data", kitti, status=2).stderr


def test_real_kitti_reads_as_its_source_describes(real_kitti):
    training, held_out = split_pairs(read_pairs(real_kitti))
    assert [int(pair.name[:6]) for pair in held_out] == [150, 152, 155, 156, 157]
    assert (len(training), training[0].frame, held_out[2].frame) == (13, (375, 1242), (370, 1224))
    assert max(np.nanmax(pair.truth) for pair in training + held_out) == pytest.approx(111.7, abs=0.05)


def test_a_single_pair_holds_out_a_band_of_rows():
    (pair,) = read_pairs(None)
    (top, bottom), (band,) = split_pairs([pair])
    np.testing.assert_array_equal(np.concatenate([top.left, band.left, bottom.left]), pair.left)
    assert band.frame == (125, 741)
    assert not np.isinf(pair.truth).any()


def test_crops_put_the_papers_target_on_the_matching_column(kitti):
    disparities, margin = 16, 4
    (left, right), target = CropSampler(read_pairs(kitti, ["2"]), disparities).batch(margin, np.random.default_rng(0))
    assert target[0, 0, -1, 4:11].tolist() == pytest.approx([0, 0.05, 0.2, 0.5, 0.2, 0.05, 0])
    columns = margin + np.arange(WIDTH // 2, WIDTH)
    matched = right[0, margin, columns + disparities - 1 - 7, 0]
    assert np.corrcoef(left[0, margin, columns, 0], matched)[0, 1] > 0.999


@pytest.mark.parametrize(
    ("folder", "damage", "message"),
    [
        ("image_3", lambda path: path.unlink(), "Cannot read the image"),
        ("image_2", lambda path: path.write_bytes(path.read_bytes()[:200]), "Cannot read the image"),
        ("image_2", lambda path: Image.new("RGB", (9, 9)).save(path), "differ in size"),
        ("disp_noc_0", lambda path: Image.new("L", (200, 41)).save(path), "16-bit"),
        ("disp_noc_0", lambda path: path.parent.rename(path.parent.with_name("other")), "no ground truth"),
    ],
)
def test_damaged_data_is_named(folder, damage, message, kitti):
    damage(kitti / "training" / folder / "000001_10.png")
    with pytest.raises(InputError, match=message):
        read_pairs(kitti)
