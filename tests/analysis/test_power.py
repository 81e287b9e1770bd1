from types import SimpleNamespace

import numpy as np
import pytest

from attnrl.analysis import power
from attnrl.analysis.power import Effect, estimate_power, estimate_spread, find_required_seed_count
from attnrl.analysis.verdicts import run_hypothesis_tests
from attnrl.errors import UserError


def simulate_report_power(shifts, seed_counts, test_count, report_count=600):
    """Return how often the report's own tests give "better", if only the first of them has an effect."""
    rng = np.random.default_rng(1)

    def draw_samples(shifts):
        treatment = [rng.normal(shift, size=count) for shift, (count, _) in zip(shifts, seed_counts, strict=True)]
        return treatment, [rng.normal(size=count) for _, count in seed_counts]

    reports = (
        [draw_samples(shifts), *(draw_samples(np.zeros(len(shifts))) for _ in range(test_count - 1))]
        for _ in range(report_count)
    )
    return np.mean([run_hypothesis_tests(samples)[0].outcome == "better" for samples in reports])


@pytest.mark.parametrize(("shifts", "test_count"), [((2.0,), 2), ((1.0,), 2), ((0.5, 1.0, 2.0), 4)])
def test_required_seed_count_gives_the_reports_test_80_percent_power(shifts, test_count):
    seed_count = find_required_seed_count(shifts, test_count)
    seed_counts = ((seed_count, seed_count),) * len(shifts)
    expected = estimate_power(shifts, seed_counts, test_count)
    assert estimate_power(shifts, ((seed_count - 1, seed_count - 1),) * len(shifts), test_count) < 0.8 <= expected
    assert simulate_report_power(shifts, seed_counts, test_count) == pytest.approx(expected, abs=0.05)


def test_power_with_unequal_seed_counts():
    arguments = (1.0, 1.5), ((3, 7), (6, 4)), 2
    assert estimate_power(*arguments) == pytest.approx(simulate_report_power(*arguments), abs=0.06)


def test_power_is_zero_if_no_verdict_is_possible():
    assert estimate_power((100.0,), ((4, 4),), 2) == 0
    assert estimate_power((100.0,), ((5, 5),), 2) == 1
    assert find_required_seed_count((100.0,), 10) == 6


def test_normal_approximation_agrees_with_the_exact_critical_value(monkeypatch):
    arguments = (0.6,) * 4, ((10, 10),) * 4, 4
    expected = estimate_power.__wrapped__(*arguments)
    monkeypatch.setattr(power, "_MAX_EXACT_RUN_COUNT", 0)
    assert estimate_power.__wrapped__(*arguments) == pytest.approx(expected, abs=0.02)


def test_search_ends_at_the_run_limit(monkeypatch):
    monkeypatch.setattr(power, "MAX_RUN_COUNT", 20)
    assert find_required_seed_count((0.1, 0.1), 2) is None


def test_spread_pools_the_variants_of_the_contrast():
    scores = {"dam": [1, 3], "uniform": [10, 14, 18], "ff": [-21, -21]}
    runs = [
        SimpleNamespace(architecture=name, variant=name, final_metrics={"score": score})
        for name in scores
        for score in scores[name]
    ]
    spread = estimate_spread(runs, {"dam", "uniform"})
    assert spread == pytest.approx((8, np.sqrt(34 / 3), 3))
    assert spread.upper_std == pytest.approx(spread.std * np.sqrt(3 / 1.005), 1e-3)  # from a table of chi-squared
    assert [spread.to_points(Effect.from_text(text)) for text in ("2SD", "25%", ".5")] == [2 * spread.std, 2, 0.5]
    assert estimate_spread(runs, {"ff"}).degrees_of_freedom == 4
    assert estimate_spread(runs[-2:], {"ff"}) is None


@pytest.mark.parametrize("text", ["", "0", "-1sd", "nan", "1 seeds", "9" * 400])
def test_invalid_effect_is_rejected(text):
    with pytest.raises(UserError, match="--effect"):
        Effect.from_text(text)
