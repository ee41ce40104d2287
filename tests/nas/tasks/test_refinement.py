"""Each refinement step against SciPy, or against the textbook's loops."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from hwprof.nas.tasks.stereo.refinement import costs, filters, paths, winners
from hwprof.nas.tasks.stereo.refinement.pipeline import CostVolume, Stopwatch, refine_map
from hwprof.zoo.stereo.genotype import AS_GIVEN
from hwprof.zoo.stereo.refinement import MAP_STEPS, Refinement

rng = np.random.default_rng(0)
COSTS = rng.integers(0, costs.HIGHEST_COST + 1, (6, 9, 144)).astype(np.uint8)
MAP = (rng.integers(0, 200 * 16, (20, 30)) / 16).astype(np.float32)


def refined(scores, steps, watch=None):
    volume = CostVolume(scores.shape[:2], scores.shape[2], AS_GIVEN, threads=1)
    volume.take_scores(scores)
    return volume.refined_map(Refinement.parse(steps), np.zeros(scores.shape[:2], np.uint8), watch or Stopwatch())


@pytest.mark.parametrize(("width", "disparities"), [(1, 2), (7, 16), (42, 37)])
def test_the_correlation_gives_the_costs_of_the_inner_products(width, disparities):
    left, right = 3 * rng.standard_normal((2, 5, 3, width), np.float32)
    matches = np.maximum(np.arange(width)[:, None] - np.arange(disparities), 0)
    scores = np.einsum("cyx,cyxd->yxd", left, right[:, :, matches])
    log_odds = 0.2 * (scores.max(axis=2, keepdims=True) - scores)
    found = costs.empty_costs((3, width), disparities)
    costs.correlate(left, right, disparities, found, threads=2)
    np.testing.assert_allclose(found[..., :disparities], 192 * (1 - (1 - log_odds / 9).clip(0) ** 4), atol=1.01)
    assert (winners.find_winners(found, disparities, threads=2) == scores.argmax(axis=2)).all()


def test_scores_that_are_no_numbers_give_a_map_within_the_range():
    scores = rng.choice([np.nan, np.inf, -np.inf, 1], (5, 30, 5)).astype(np.float32)
    found = refined(scores, "sgm,subpixel,lrcsgm,refill")
    assert 0 <= found.min() <= found.max() <= 4


def test_the_median_is_exact_past_256_levels():
    np.testing.assert_array_equal(filters.median(MAP), ndimage.median_filter(MAP, 15, mode="nearest"))


def test_cost_aggregation_and_the_binomial_filter_are_scipys():
    mean = ndimage.uniform_filter(COSTS.astype(float), (5, 5, 1), mode="nearest")
    aggregated = COSTS.copy()
    costs.aggregate(aggregated)
    np.testing.assert_allclose(aggregated, mean, atol=0.51)
    weights = np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256
    np.testing.assert_allclose(filters.binomial(MAP), ndimage.convolve(MAP, weights, mode="nearest"), rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 4])
def test_semi_global_aggregation_follows_hirschmullers_recurrence(threads):
    few = COSTS[..., :32].copy()
    grey = rng.integers(0, 256, COSTS.shape[:2])
    expected = np.zeros(few.shape, int)
    change = np.subtract.outer(range(32), range(32))
    rows = [[(y, x) for x in range(9)] for y in range(6)]
    for line in (pixels[::way] for pixels in (*rows, *zip(*rows, strict=True)) for way in (1, -1)):
        down = line[1][0] - line[0][0]
        steps = (paths.NEARER_BELOW_STEP, paths.FARTHER_BELOW_STEP)[::down] if down else (paths.ROW_STEP,) * 2
        path = np.zeros(32, int)
        for before, pixel in zip((line[0], *line), line, strict=False):
            edge = abs(grey[pixel] - grey[before])
            jump = int(
                max((paths.COLUMN_JUMP if down else paths.ROW_JUMP) / (1 + edge / paths.HALVING_EDGE), min(steps))
            )
            penalties = np.select([change == 0, change == 1, change == -1], [0, *steps], jump).clip(max=jump)
            path = few[pixel] + (path + penalties).min(axis=1) - path.min()
            expected[pixel] += path
    sums = np.empty(few.shape, np.int16)
    paths.semi_global(few, grey.astype(np.uint8), sums, threads)
    np.testing.assert_array_equal(sums, expected)


def test_the_left_right_check_reads_the_right_views_winners_from_the_diagonals():
    few = COSTS[..., :16].copy()
    left = few[..., :5].argmin(axis=2)
    right = [[np.argmin([row[x + d, d] for d in range(min(5, 9 - x))]) for x in range(9)] for row in few]
    agree = [[d <= x and abs(right[y][x - d] - d) <= 1 for x, d in enumerate(row)] for y, row in enumerate(left)]
    disparity = left.astype(np.float32)
    winners.reject_inconsistent(few, left.astype(np.int16), 5, disparity, threads=1)
    assert np.isfinite(disparity).tolist() == agree


def test_subpixel_output_finds_a_parabolas_peak():
    truth = rng.uniform(1, 10, (4, 5))
    scores = -2 * np.square(np.arange(12) - truth[..., None]).astype(np.float32)
    np.testing.assert_allclose(refined(scores, "subpixel"), truth, atol=0.04)


def test_refill_mends_a_gap_that_filling_by_rows_gets_wrong():
    truth = np.where(np.arange(100) < 50, 2, 9)[None].repeat(40, axis=0)
    scores = 40 * (np.arange(16) == truth[..., None]).astype(np.float32)
    # Some rows of the near plane match wrongly, and such pixels take the far plane's disparity from their left.
    scores[16:24, 50:80] = 0
    scores[16:24, 50:80, 15] = 40
    without, with_refill = (refined(scores, steps)[18:22, 60:75] for steps in ("lrcsgm", "lrcsgm,refill"))
    assert (without != 9).all()
    assert (with_refill == 9).all()


def test_gaps_are_filled_by_kittis_rule():
    gap = np.nan
    holes = np.array([[gap] * 6, [gap, 9, gap, gap, 4, gap], [1, gap, 5, 5, gap, 7]])
    assert filters.fill_gaps(holes).tolist() == [[9, 9, 4, 4, 4, 4], [9, 9, 4, 4, 4, 4], [1, 1, 5, 5, 5, 7]]
    assert not filters.fill_gaps(holes[:1]).any()


def test_the_default_refinement_recovers_two_planes_from_noisy_scores():
    truth = np.where(np.arange(60)[:, None] < 30, 3, 12).repeat(100, axis=1)
    scores = (10 * (np.arange(16) == truth[..., None]) + rng.normal(0, 6, (60, 100, 16))).astype(np.float32)
    watch = Stopwatch()
    found = refined(scores, "LRCSGM + sgm,subpixel", watch)
    assert (abs(scores.argmax(axis=2) - truth) > 1).mean() > 0.3
    assert (abs(found - truth) > 1).mean() < 0.03
    assert list(watch.milliseconds) == ["sgm", "subpixel", "lrcsgm"]


@pytest.mark.parametrize("step", MAP_STEPS)
def test_a_filter_keeps_a_flat_map_and_only_sharpening_adds_to_noise(step):
    def filtered(disparity):
        return refine_map(Refinement.parse(step), disparity.astype(np.float32), Stopwatch())

    noisy = 40 + rng.normal(0, 1, (30, 30))
    np.testing.assert_allclose(filtered(np.full((3, 1), 40)), 40, atol=1e-3)
    if step == "sharpen":
        assert filtered(noisy).std() > 1.2
    else:
        assert filtered(noisy).std() < 0.6


@pytest.mark.slow
def test_the_compiled_code_stays_inside_its_arrays(tmp_path):
    program = """
import numpy as np
from hwprof.nas.tasks.stereo.matching.images import shrunken
from hwprof.nas.tasks.stereo.refinement.pipeline import *
for height, width, disparities in ((1, 1, 1), (2, 5, 16), (3, 38, 17)):
    preparation = Preparation(3, 2)
    shrunken(np.zeros((height, width, 3), np.uint8), preparation, 2)
    volume = CostVolume((height, width), disparities, preparation, 2)
    volume.correlate(*np.random.default_rng(0).standard_normal((2, 3, height, width), np.float32))
    volume.refined_map(Refinement.parse("sgm,subpixel,lrcsgm,refill"), np.zeros((height, width), np.uint8), Stopwatch())
"""
    checking = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", program], env=os.environ | checking).returncode == 0
