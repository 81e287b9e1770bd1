"""Each condition of `attnrl eval` as a protocol: the same runs, with the scores under that condition."""

from collections import defaultdict
from dataclasses import replace

from attnrl.analysis.evaluations import Condition, Evaluation, merge_repeats
from attnrl.analysis.runs import Run
from attnrl.analysis.study import Suite, split_numbers

DROP_METRIC = "drop"  # a run's final score minus its score under a condition


def is_condition_result(run: Run, evaluation: Evaluation) -> bool:
    """Return whether `evaluation` is of the final weights of `run`, under another protocol than that of training."""
    return bool(evaluation.changed_values) and evaluation.env_steps == run.result["env_steps"]


def get_condition_results(run: Run) -> dict[Condition, Evaluation]:
    repeats = defaultdict(list)
    for evaluation in run.evaluations:
        if is_condition_result(run, evaluation):
            repeats[evaluation.condition].append(evaluation)
    return {condition: merge_repeats(evaluations) for condition, evaluations in repeats.items()}


def apply_condition(run: Run, evaluation: Evaluation) -> Run:
    """Return `run` with the metrics of `evaluation`. Its `env_id` stays that of training, so that it is one stratum."""
    drop = run.final_metrics["score"] - evaluation.metrics["score"]
    metrics = evaluation.metrics | {DROP_METRIC: drop}
    return replace(run, final_metrics=metrics, curves={}, eval_curve={}, evaluations=[evaluation])


def create_condition_suites(suite: Suite) -> list[Suite]:
    """Return a suite for each condition under which any run of `suite` was evaluated."""
    condition_runs = defaultdict(list)
    for run in suite.runs:
        for condition, evaluation in get_condition_results(run).items():
            condition_runs[condition].append(apply_condition(run, evaluation))
    conditions = sorted(condition_runs, key=lambda condition: split_numbers(" ".join(condition)))
    return [Suite(condition_runs[condition], condition, suite) for condition in conditions]
