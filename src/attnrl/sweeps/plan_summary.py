"""What `attnrl plan` prints."""

import shutil
from collections.abc import Iterator, Sequence
from datetime import timedelta
from statistics import fmean
from time import monotonic

from attnrl.analysis.power import Effect
from attnrl.analysis.study import Study
from attnrl.reporting.formats import format_range, format_text_table, to_printable
from attnrl.reporting.status import get_status_row
from attnrl.runtime import hardware
from attnrl.sweeps.duration import estimate_duration
from attnrl.sweeps.job_validation import PlannedJob
from attnrl.sweeps.planned_report import PlannedReport, plan_report
from attnrl.sweeps.power_table import format_power_table
from attnrl.sweeps.preview import SweepPreview


def print_plan(preview: SweepPreview, effect: Effect, pilot: Study | None, timing: bool, start_time: float) -> None:
    """`start_time` is that of this process, since `attnrl train` takes as long to reach this point."""
    report = plan_report(preview.directory, preview.jobs)
    launch_seconds = monotonic() - start_time
    power_lines = list(format_power_table(report, effect, pilot))  # first, as it may reject the pilot
    for lines in _format_jobs(preview), _format_variants(report), power_lines:
        print(*lines, sep="\n", end="\n\n", flush=True)
    if not preview.pending_jobs:
        print("All jobs are finished.")
        return
    print(_format_memory(preview), _format_disk_usage(preview), sep="\n", flush=True)
    if timing:
        for line in _format_duration(preview, pilot, launch_seconds):
            print(line, flush=True)


def _format_jobs(preview: SweepPreview) -> Iterator[str]:
    jobs = preview.jobs
    finished_count = len(jobs) - len(preview.pending_jobs)
    yield (
        f"Jobs in {to_printable(str(preview.directory))}: {len(jobs)}, of which {finished_count} finished. "
        f"Steps left: {sum(planned.plan.remaining_steps for planned in jobs):,}."
    )
    rows = [["job", "state", "steps left"]]
    for planned in jobs:
        status = get_status_row(planned.equivalent_run or planned.job.run, "", planned.plan.cfg.total_steps)
        # A run that stopped early continues under other stop conditions.
        state = "waiting" if status.state == "finished" and not planned.plan.is_finished else status.state
        rows.append([planned.job.run.path.name, state, f"{planned.plan.remaining_steps:,}"])
    yield format_text_table(rows, "<<>")


def _format_variants(report: PlannedReport) -> Iterator[str]:
    rows = [["variant", "jobs", "parameters", "memory per job"]]
    for variant, jobs in report.jobs_by_variant.items():
        counts = [planned.parameter_count or planned.plan.previous_result["parameters"] for planned in jobs]
        memory_bytes = max(planned.memory_bytes for planned in jobs)
        memory = _format_bytes(memory_bytes) if memory_bytes else ""
        rows.append([variant, str(len(jobs)), format_range(counts), memory])
    yield format_text_table(rows, "<>>>")


def _format_memory(preview: SweepPreview) -> str:
    job_bytes = sorted((planned.memory_bytes for planned in preview.pending_jobs), reverse=True)
    if not (job_count := preview.concurrent_job_count):
        return f"Memory: about {_format_bytes(job_bytes[0])} for each job."
    concurrent_jobs = f"{job_count} jobs" if job_count > 1 else "1 job"
    return (
        f"Memory: about {_format_bytes(sum(job_bytes[:job_count]))}, with {concurrent_jobs} at a time. "
        f"{_format_bytes(hardware.get_free_memory())} is free."
    )


def _format_disk_usage(preview: SweepPreview) -> str:
    usages = [planned.disk_usage for planned in preview.pending_jobs]
    line = f"Disk: about {_format_bytes(sum(usage.file_bytes for usage in usages))}"
    if replay_bytes := sum(usage.replay_bytes for usage in usages):
        line += f", and up to {_format_bytes(replay_bytes)} of replay buffers before compression"
    directory = preview.directory.absolute()
    existing_directory = next(path for path in (directory, *directory.parents) if path.exists())
    return f"{line}. {_format_bytes(shutil.disk_usage(existing_directory).free)} is free."


def _format_duration(preview: SweepPreview, pilot: Study | None, launch_seconds: float) -> Iterator[str]:
    if not preview.concurrent_job_count:
        yield "Time: this launcher schedules the jobs. To time them, run `attnrl plan` on a compute node without it."
        return
    yield "Timing each variant for a few seconds. Other load on this host inflates the estimate."
    estimate = estimate_duration(preview, _get_episode_lengths(preview.jobs, pilot))
    yield (
        f"Time: about {_format_seconds(launch_seconds + estimate.total_seconds)} on this host. "
        f"The longest job takes {_format_seconds(max(estimate.job_seconds.values()))}."
    )
    if estimate.timed_config_count < estimate.config_count:
        yield f"That is from a sample of {estimate.timed_config_count} of the {estimate.config_count} configs."
    if any(planned.plan.cfg.callbacks or planned.plan.cfg.trainer.max_time for planned in preview.pending_jobs):
        yield "That is for all of total_steps, without the time of callbacks or an early stop."


def _get_episode_lengths(jobs: Sequence[PlannedJob], pilot: Study | None) -> dict[str, float]:
    """Return the mean length of the evaluation episodes of the finished jobs and the pilot, by `env_id`."""
    results = [(planned.plan.cfg.env.id, planned.plan.previous_result) for planned in jobs]
    results += [(run.env_id, run.result) for run in pilot.runs] if pilot else []
    lengths: dict[str, list[int]] = {}
    for env_id, result in results:
        if "eval" in result:
            lengths.setdefault(env_id, []).extend(result["eval"].get("lengths", []))
    return {env_id: fmean(values) for env_id, values in lengths.items() if values}


def _format_seconds(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{max(byte_count / 1e6, 1):.0f} MB"
