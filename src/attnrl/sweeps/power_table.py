"""For `attnrl plan`: each contrast's power, and the seeds that it needs."""

from collections.abc import Iterator
from pathlib import Path

from attnrl.analysis import power
from attnrl.analysis.power import Effect, Spread
from attnrl.analysis.study import Study, load_study
from attnrl.errors import UserError
from attnrl.reporting.formats import format_range, format_text_table, to_printable
from attnrl.sweeps.planned_report import PlannedContrast, PlannedReport


def load_pilot(directory: Path | None, effect: Effect) -> Study | None:
    if directory is None and effect.unit != "sd":
        raise UserError(
            f"An effect of {effect} needs the spread between runs. Add --pilot DIRECTORY, "
            f"or give the effect in standard deviations, as in --effect {effect.size:g}sd."
        )
    return load_study([directory]) if directory else None


def format_power_table(report: PlannedReport, effect: Effect, pilot: Study | None) -> Iterator[str]:
    if not report.contrasts:
        yield "There are no contrasts. Sweep over variants, as in attention=uniform,dam."
        return
    yield f"Contrasts, with the power to detect a gain of {effect} in final score ({report.test_count} tests in all):"
    has_several_suites = len({planned.suite.title for planned in report.contrasts}) > 1
    rows = [["contrast", "seeds", "verdict", "power", f"seeds for {power.TARGET_POWER:.0%} power"]]
    notes: dict[str, None] = {}
    for planned in report.contrasts:
        spreads = _get_spreads(planned, pilot) if pilot and planned.is_tested else {}
        counts = [count for pair in planned.seed_counts.values() for count in pair]
        rows.append(
            [
                f"{planned.name} ({planned.suite.title})" if has_several_suites else planned.name,
                format_range(counts or [0]),
                f"impossible: {planned.obstacle}" if planned.obstacle else "possible",
                *(_format_power(planned, effect, spreads, report.test_count) if planned.is_tested else ["", ""]),
            ]
        )
        notes |= {_describe_spread(env_id, spread, effect): None for env_id, spread in spreads.items()}
    yield format_text_table(rows, "<><>>")
    yield from map(to_printable, notes)
    if notes and effect.unit != "sd":
        yield f"In parentheses: the seeds if the SD is at its upper {power.SPREAD_CONFIDENCE:.0%} confidence limit."


def _format_power(planned: PlannedContrast, effect: Effect, spreads: dict[str, Spread], test_count: int) -> list[str]:
    def format_seed_count(shifts: tuple[float, ...]) -> str:
        return str(power.find_required_seed_count(shifts, test_count) or f"over {power.MAX_RUN_COUNT // len(shifts)}")

    if effect.unit == "sd":
        shifts = (effect.size,) * len(planned.seed_counts)
        required_seeds = format_seed_count(shifts)
    else:
        shifts = tuple(spread.to_points(effect) / spread.std for spread in spreads.values())
        lower_shifts = tuple(spread.to_points(effect) / spread.upper_std for spread in spreads.values())
        required_seeds = f"{format_seed_count(shifts)} ({format_seed_count(lower_shifts)})"
    seed_counts = tuple(planned.seed_counts.values())
    return [f"{0 if planned.obstacle else power.estimate_power(shifts, seed_counts, test_count):.0%}", required_seeds]


def _get_spreads(planned: PlannedContrast, pilot: Study) -> dict[str, Spread]:
    """Each comes from the pilot's suite that is most like the planned one: in its protocol, then in `total_steps`."""
    suite = planned.suite
    architectures = {suite.variants[name][0].architecture for name in planned.contrast}
    pilot_suites = sorted(
        pilot.suites,
        key=lambda other: (
            len({*other.protocol_overrides} ^ {*suite.protocol_overrides}),
            abs(other.total_steps - suite.total_steps),
        ),
    )
    spreads = {}
    for env_id in planned.seed_counts:
        env_runs = ([run for run in other.runs if run.env_id == env_id] for other in pilot_suites)
        if not (spread := next(filter(None, (power.estimate_spread(runs, architectures) for runs in env_runs)), None)):
            raise UserError(
                f"--pilot gives no spread for env.id={env_id}: no variant has two finished runs with different scores. "
                "Add seeds to the pilot, or omit it."
            )
        spreads[env_id] = spread
    return spreads


def _describe_spread(env_id: str, spread: Spread, effect: Effect) -> str:
    points = spread.to_points(effect)
    return (
        f"Pilot on {env_id}: mean {spread.mean:.4g}, SD between runs {spread.std:.3g}, "
        f"so the gain is {points:.3g} points or {points / spread.std:.2g} SD."
    )
