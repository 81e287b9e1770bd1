"""`attnrl eval`: further evaluations of one run or of many, stored separately from the final evaluation."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from attnrl.analysis.runs import get_run_names
from attnrl.analysis.study import find_required_runs
from attnrl.errors import UserError
from attnrl.inference.agent import TrainedAgent
from attnrl.reporting.evaluation_means import RunSummary, format_mean_tables
from attnrl.reporting.formats import to_printable
from attnrl.runtime import fork_server, hardware
from attnrl.runtime.process_map import map_in_processes
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps.evaluation_job import EvaluationJob, Omission, StoredEvaluation
from attnrl.sweeps.evaluation_overrides import apply_overrides


def main(
    runs: Sequence[str | Path],
    overrides: Sequence[str],
    faithfulness: bool = False,
    true_region: bool = False,
    map_name: str | None = None,
    job_count: int | None = None,
) -> None:
    if map_name and not faithfulness:
        raise UserError(f"--map {map_name} selects the map that --faithfulness tests. Add --faithfulness.")
    if job_count is not None and job_count < 1:
        raise UserError(f"--jobs {job_count} is out of range: it must be at least 1.")
    arguments = [*map(str, runs), *overrides]  # the parser cannot separate them, as a run's name contains "="
    paths = _find_agents([Path(argument) for argument in arguments if not _is_override(argument)])
    options_by_kind: dict[str, dict[str, Any]] = {
        "eval": {},
        "faithfulness": {"map_name": map_name},
        "true_region": {"with_saliency": True},
    }
    kind = "faithfulness" if faithfulness else "true_region" if true_region else "eval"
    job = EvaluationJob(
        kind=kind,
        options=options_by_kind[kind],
        overrides=list(filter(_is_override, arguments)),
        core_count=hardware.get_cpu_count(),
    )
    if len(paths) > 1:
        _evaluate_in_parallel(job, paths, min(job_count or job.core_count, len(paths)))
        return
    for evaluation in job.evaluate_agent(TrainedAgent.load(paths[0], use_timeout=True)):
        print(evaluation.format_result())
        if evaluation.is_reused:
            print("This result was already stored. For new episodes, set another eval.seed.")
        print(evaluation.path, flush=True)


def _is_override(argument: str) -> bool:
    return bool(re.match(r"~|[^/]*=", argument)) and not Path(argument).exists()


def _find_agents(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` without duplicates, with each directory of runs replaced by its finished runs."""
    agent_paths: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Name a run directory, a checkpoint or a directory of runs.")
        if path.is_file() or RunDirectory(path).exists():
            agent_paths.setdefault(path.resolve(), path)
            continue
        for run in find_required_runs([path]):
            state = "finished"
            with suppress(UserError, OSError):  # loading it reports the error
                state = run.get_state(run.read_result())
            if state == "finished":
                agent_paths.setdefault(run.path.resolve(), run.path)
            else:
                print(to_printable(f"{run.path}: skipped: its state is {state}"))
    if not agent_paths:
        raise UserError("There is no finished run to evaluate. Name a run directory or a checkpoint.")
    return list(agent_paths.values())


def _evaluate_in_parallel(job: EvaluationJob, paths: Sequence[Path], process_count: int) -> None:
    fork_server.start_server()
    _validate_overrides(paths[0], job.overrides)
    job = replace(job, core_count=max(job.core_count // process_count, 1))
    names = get_run_names(list(map(RunDirectory, paths)))
    summaries = {}
    failure_count = 0
    with closing(map_in_processes(job.evaluate_in_worker, paths, process_count)) as outcomes:
        for number, (path, outcome) in enumerate(outcomes, 1):
            if isinstance(outcome, ChildProcessError):
                outcome = Omission(str(outcome), is_failure=True)
            if isinstance(outcome, Omission):
                failure_count += outcome.is_failure
                description = f"{'failed' if outcome.is_failure else 'skipped'}: {outcome.reason}"
            else:
                values = {title: value for item in outcome for title, value in item.get_summary().items()}
                summaries[path] = RunSummary(outcome[0].content["env_steps"], values)
                description = _describe_evaluation(outcome[0])
            print(to_printable(f"[{number}/{len(paths)}] {names[RunDirectory(path)]}: {description}"), flush=True)
    for table in format_mean_tables({path: summaries[path] for path in paths if path in summaries and path.is_dir()}):
        print(f"\n{table}")
    if failure_count:
        raise UserError(f"{failure_count} of {len(paths)} evaluations failed. The same command repeats only those.")
    if not summaries:
        raise UserError(f"None of the {len(paths)} runs has an attention map to test. Remove --faithfulness.")


def _describe_evaluation(evaluation: StoredEvaluation) -> str:
    values = ", ".join(f"{title} {value:.4g}" for title, value in evaluation.get_summary().items())
    return f"{values} ({'already in ' if evaluation.is_reused else ''}{evaluation.path.name})"


def _validate_overrides(path: Path, overrides: Sequence[str]) -> None:
    """Report a mistyped override once, instead of for every run."""
    try:
        config = TrainedAgent.load(path, use_timeout=True).config
    except Exception:  # its job reports the error
        return
    apply_overrides(config, overrides)
