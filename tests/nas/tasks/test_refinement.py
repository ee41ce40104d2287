"""Each refinement step against SciPy, or against the textbook's loops."""

import numpy as np
import pytest
from scipy import ndimage

from hwprof.nas.tasks.stereo.refinement import costs, filters
from hwprof.nas.tasks.stereo.refinement.pipeline import Stopwatch, refine_map, refine_scores
from hwprof.nas.tasks.stereo.refinement.steps import MAP_STEPS, Refinement

rng = np.random.default_rng(0)
COSTS = rng.integers(0, costs._HIGHEST_COST + 1, (6, 9, 140)).astype(np.int16)
MAP = (rng.integers(0, 200 * 16, (20, 30)) / 16).astype(np.float32)


def test_the_median_is_exact_past_256_levels():
    np.testing.assert_array_equal(filters.median(MAP), ndimage.median_filter(MAP, 15, mode="nearest"))


def test_cost_aggregation_and_the_binomial_filter_are_scipys():
    mean = ndimage.uniform_filter(COSTS.astype(float), (5, 5, 1), mode="nearest")
    np.testing.assert_allclose(costs.aggregate(COSTS, None), mean, atol=0.51)
    weights = np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256
    np.testing.assert_allclose(filters.binomial(MAP), ndimage.convolve(MAP, weights, mode="nearest"), rtol=1e-5)


def test_semi_global_aggregation_follows_hirschmullers_recurrence():
    few = COSTS[..., :7]
    grey = rng.integers(0, 256, COSTS.shape[:2])
    expected = np.zeros(few.shape, int)
    distance = abs(np.subtract.outer(range(7), range(7)))
    rows = [[(y, x) for x in range(9)] for y in range(6)]
    for line in (pixels[::way] for pixels in (*rows, *zip(*rows, strict=True)) for way in (1, -1)):
        path = np.zeros(7, int)
        for before, pixel in zip((line[0], *line), line, strict=False):
            edge = abs(grey[pixel] - grey[before])
            jump = max(costs._JUMP_PENALTY / (1 + edge / costs._HALVING_EDGE), costs._STEP_PENALTY)
            penalties = np.select([distance == 0, distance == 1], [0, costs._STEP_PENALTY], int(jump))
            path = few[pixel] + (path + penalties).min(axis=1) - path.min()
            expected[pixel] += path
    np.testing.assert_allclose(costs.semi_global(few, grey), expected, atol=4)


def test_the_right_views_winners_come_from_the_diagonals():
    few = COSTS[..., :5]
    expected = [[np.argmin([row[x + d, d] for d in range(min(5, 9 - x))]) for x in range(9)] for row in few]
    assert costs.right_winners(few).tolist() == expected


def test_subpixel_output_finds_a_parabolas_peak():
    truth = rng.uniform(1, 10, (4, 5))
    scores = -4 * np.square(np.arange(12) - truth[..., None]).astype(np.float32)
    found = refine_scores(Refinement.parse("subpixel"), scores, np.zeros((4, 5, 3), np.uint8), Stopwatch())
    np.testing.assert_allclose(found, truth, atol=0.03)


def test_gaps_are_filled_by_kittis_rule():
    gap = np.nan
    holes = np.array([[gap] * 6, [gap, 9, gap, gap, 4, gap], [1, gap, 5, 5, gap, 7]])
    assert filters.fill_gaps(holes).tolist() == [[9, 9, 4, 4, 4, 4], [9, 9, 4, 4, 4, 4], [1, 1, 5, 5, 5, 7]]
    assert not filters.fill_gaps(holes[:1]).any()


def test_the_default_refinement_recovers_two_planes_from_noisy_scores():
    truth = np.where(np.arange(60)[:, None] < 30, 3, 12).repeat(100, axis=1)
    scores = (10 * (np.arange(16) == truth[..., None]) + rng.normal(0, 6, (60, 100, 16))).astype(np.float32)
    refinement = Refinement.parse("LRCSGM + sgm,subpixel")
    watch = Stopwatch()
    found = refine_map(refinement, refine_scores(refinement, scores, np.zeros((60, 100, 3), np.uint8), watch), watch)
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
