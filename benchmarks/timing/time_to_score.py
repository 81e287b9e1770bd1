"""Wall-clock time until the last 30 training episodes of Pong average 18, and the overhead outside the workers."""

import json
import math
import tempfile
from collections import deque
from contextlib import closing, suppress
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import psutil

from timing.baselines import BASELINES, filter_installable_baselines, train_baseline
from timing.processes import ATTNRL_COMMAND, Progress, StopTraining, follow_csv, start_process

TARGET_SCORE = 18
WINDOW_EPISODE_COUNT = 30
SEEDS = 1, 2, 3
TOTAL_STEPS_SEQUENCE = "1M", "1.5M", "2M", "3M", "5M"
BASELINE_TIMEOUT_FACTOR = 10  # in multiples of attnrl's median time
PRINT_INTERVAL_SECONDS = 10
# Each baseline's published PPO settings for Atari, with eight envs.
BASELINE_ARGUMENTS = {
    "sf": "--num_workers=1 --env_agents=8 --serial_mode=True --async_rl=False "
    "--normalize_input=True --normalize_returns=True",
    "sb3": "zoo_ppo subprocess 8",
}


def compare_time_to_score(options):
    scripts = list(filter_installable_baselines(BASELINE_ARGUMENTS))
    attnrl_seconds = median(_time_attnrl(seed, options.overrides) for seed in SEEDS)
    print(f"attnrl's median: {attnrl_seconds:.0f} s", flush=True)
    if attnrl_seconds == math.inf:
        return
    best_seconds = math.inf
    for script in scripts:
        best_seconds = min(best_seconds, _time_baseline(script, attnrl_seconds, best_seconds))
    if best_seconds < math.inf:
        print(f"The fastest baseline takes {best_seconds / attnrl_seconds:.1f} times as long.")
    else:
        print(f"No baseline reached a score of {TARGET_SCORE}.")


def _time_baseline(script, attnrl_seconds, best_seconds):
    """Return the seconds until `script` reaches `TARGET_SCORE`, or inf if it times out or exceeds `best_seconds`."""
    with closing(train_baseline(script, BASELINE_ARGUMENTS[script], "Pong")) as progress_stream:
        for multiple in range(1, BASELINE_TIMEOUT_FACTOR + 1):
            progress = next(
                progress
                for progress in progress_stream
                if progress.score >= TARGET_SCORE or progress.seconds >= multiple * attnrl_seconds
            )
            print(f"{BASELINES[script].name}: {progress}", flush=True)
            if progress.score >= TARGET_SCORE:
                return progress.seconds
            if progress.seconds > best_seconds:
                break
    return math.inf


def _time_attnrl(seed, extra_overrides):
    """Each `total_steps` is trained to its end, for its evaluation score, and is raised until the target is reached."""
    with tempfile.TemporaryDirectory() as directory:
        for total_steps in TOTAL_STEPS_SEQUENCE:
            overrides = f"experiment=pong seed={seed} total_steps={total_steps} hydra.run.dir=.".split()
            progress_at_target = None
            with start_process([*ATTNRL_COMMAND, "train", *overrides, *extra_overrides], directory) as process:
                monitor = OverheadMonitor(process)
                for episode_count, progress in enumerate(_follow_episodes(directory, process), start=1):
                    if episode_count >= WINDOW_EPISODE_COUNT and progress.score >= TARGET_SCORE:
                        progress_at_target = progress_at_target or progress
                    monitor.record_sample()
            result = json.loads(Path(directory, "result.json").read_text())
            print(
                f"seed {seed}, {total_steps}: evaluation score {result['eval']['mean']:.1f}, "
                f"{result['steps_per_second']:,.0f} steps/s. {monitor}",
                flush=True,
            )
            if progress_at_target:
                print(f"seed {seed}: {progress_at_target}", flush=True)
                return progress_at_target.seconds
    return math.inf


def train_until_target(overrides, timeout_seconds):
    """Print the score of one run on Pong at intervals, until it reaches the target or `timeout_seconds`."""
    command = [*ATTNRL_COMMAND, "train", *f"env.id=Pong total_steps=100M hydra.run.dir=. {overrides}".split()]
    next_print_seconds = PRINT_INTERVAL_SECONDS
    with tempfile.TemporaryDirectory() as directory, start_process(command, directory) as process:
        for progress in _follow_episodes(directory, process):
            is_done = progress.score >= TARGET_SCORE or progress.seconds >= timeout_seconds
            if is_done or progress.seconds >= next_print_seconds:
                print(progress, flush=True)
                next_print_seconds += PRINT_INTERVAL_SECONDS
            if is_done:
                raise StopTraining


def _follow_episodes(directory, process):
    """Yield the `Progress` after each training episode of the run in `directory`."""
    scores = deque(maxlen=WINDOW_EPISODE_COUNT)
    for episode in follow_csv(Path(directory, "episodes.csv"), process):
        scores.append(float(episode["score"]))
        yield Progress(float(episode["seconds"]), int(episode["env_steps"]), fmean(scores))


class UsageSample(NamedTuple):
    overhead_cpu_seconds: float
    worker_cpu_seconds: float
    max_worker_megabytes: float


class OverheadMonitor:
    """Samples the workers' memory, and the CPU time of all other processes: Lightning, logging and checkpoints."""

    def __init__(self, process):
        self._trainer = psutil.Process(process.pid)
        self._samples = []

    def record_sample(self):
        with suppress(psutil.NoSuchProcess):  # training has just ended
            children = self._trainer.children()
            if workers := [worker for child in children for worker in child.children()]:
                overhead_seconds = _sum_cpu_seconds([self._trainer, *children])
                megabytes = max(worker.memory_info().rss for worker in workers) / 1e6
                self._samples.append(UsageSample(overhead_seconds, _sum_cpu_seconds(workers), megabytes))

    def __str__(self):
        if len(self._samples) < 2:
            return ""
        first, middle, last = (self._samples[index] for index in (0, len(self._samples) // 2, -1))
        overhead_seconds = last.overhead_cpu_seconds - first.overhead_cpu_seconds
        worker_seconds = last.worker_cpu_seconds - first.worker_cpu_seconds
        return (
            f"Outside the workers: {overhead_seconds / (overhead_seconds + worker_seconds):.1%} of the CPU time. "
            f"Largest worker: {first.max_worker_megabytes:.0f} MB at the start, "
            f"{middle.max_worker_megabytes:.0f} halfway, {last.max_worker_megabytes:.0f} at the end"
        )


def _sum_cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)
