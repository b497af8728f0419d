import numpy as np
import pytest
from scipy import stats

from capswitch.metrics.columns import Column
from capswitch.metrics.uncertainty import compare, interval, ratio_interval


def column(values):
    return Column.mean(values, "")


def test_the_interval_is_scipys():
    values = np.random.default_rng(0).gamma(1, size=400)
    theirs = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert interval([column(values)]) == pytest.approx(100 * np.array(theirs), abs=1)
    assert ratio_interval([column(2 * values)], [column(values)]) == pytest.approx((2, 2))


def skewed(random, difficulty):
    return column(random.gamma(1, difficulty))


def hits(random, difficulty):
    return column(random.random(len(difficulty)) < difficulty / 2)


def bleu(random, difficulty):
    counts = random.integers(8, 14, size=(len(difficulty), 1)) - np.arange(4)
    correct = random.binomial(counts, difficulty[:, None] ** np.arange(1, 5))
    return Column.of("bleu", np.c_[counts[:, 0], np.full(len(counts), 10), counts, correct], "")


@pytest.mark.parametrize(("system", "fewest"), [(skewed, 0.03), (hits, 0.015), (bleu, 0.03)])
def test_with_no_real_difference_the_test_rejects_at_its_level(system, fewest):
    """Hits take few values, which makes any exact test a little cautious."""
    random, rejected = np.random.default_rng(0), []
    for _ in range(600):
        difficulty = random.random(100)
        rejected.append(compare(*([system(random, difficulty)] for _ in "ab")).p < 0.05)
    assert fewest <= np.mean(rejected) <= 0.07


def test_pairing_finds_a_small_steady_gain_over_seeds():
    random = np.random.default_rng(0)
    base = random.gamma(1, size=(3, 200))
    ours = base + random.normal(0.02, 0.05, base.shape)
    difference, (low, high), p = compare(list(map(column, ours)), list(map(column, base)))
    assert difference == pytest.approx(100 * (ours - base).mean())
    assert 1 < low < difference < high < 3
    assert p < 0.001
