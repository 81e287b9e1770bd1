"""Progress on stderr: a tqdm bar on a terminal, and plain lines otherwise. A short job prints nothing."""

import sys
import threading

import numpy as np
from tqdm import tqdm

from attnrl.config.schema import Config
from attnrl.envs.watchdog import enforce_env_timeout
from attnrl.experience.action_selection import ActionSelector
from attnrl.inference.evaluation import Intervention, evaluate_network
from attnrl.networks import Network
from attnrl.storage.results import EvaluationResult

BAR_DELAY_SECONDS = 2.0
LINE_INTERVAL_SECONDS = 10.0

_COUNTS_FORMAT = "{n:,}/{total:,} {unit}{postfix}, {remaining} left"


class ProgressBar(tqdm):
    monitor_interval = 0  # disables tqdm's monitor thread, which only adjusts `miniters`
    is_enabled = True  # False in a process that shares stderr with others

    def __init__(self, description: str, total: int, unit: str) -> None:
        self._is_terminal = sys.stderr.isatty()
        prefix_format = "{desc}: {percentage:3.0f}%|{bar}| " if self._is_terminal else "{desc}: "
        super().__init__(
            desc=description,
            total=total,
            unit=unit,
            bar_format=prefix_format + _COUNTS_FORMAT,
            delay=BAR_DELAY_SECONDS if self._is_terminal else LINE_INTERVAL_SECONDS,
            mininterval=0.1 if self._is_terminal else LINE_INTERVAL_SECONDS,
            miniters=0,  # so that `update(0)` also refreshes the postfix
            dynamic_ncols=self._is_terminal,
            smoothing=0,
            leave=False,
            disable=not self.is_enabled,
        )

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        """tqdm's output hook. `msg` is None for a refresh, and empty to clear the bar."""
        if self._is_terminal:
            return super().display(msg, pos)
        if msg is None:
            print(self, file=self.fp, flush=True)
        return False  # True would make `close` write a carriage return


# tqdm's default lock is a semaphore, which starts multiprocessing's resource tracker process.
ProgressBar.set_lock(threading.RLock())


def evaluate_with_progress(
    network: Network, cfg: Config, description: str, intervene: Intervention | None = None
) -> EvaluationResult:
    """Run `evaluate_network` on `trainer.cores` threads, with a progress bar and the env timeout."""
    protocol = cfg.eval
    started_episode_count = step_count = 0

    def update_progress(selector: ActionSelector, observations: np.ndarray) -> np.ndarray:
        nonlocal started_episode_count, step_count
        started_episode_count += int(selector.episode_start.sum())
        step_count += len(observations)
        if protocol.round_steps:
            completed_count = min(step_count, progress.total)  # a round continues until it has one episode
        else:
            completed_count = started_episode_count - len(observations)
            progress.set_postfix_str(f"{step_count:,} steps", refresh=False)
        progress.update(completed_count - progress.n)
        return intervene(selector, observations) if intervene else observations

    if protocol.round_steps:
        progress = ProgressBar(description, protocol.rounds * protocol.round_steps, "steps")
    else:
        progress = ProgressBar(description, protocol.episodes, "episodes")
    with progress, enforce_env_timeout(cfg.trainer.worker_timeout_seconds):
        return evaluate_network(network, cfg, cfg.trainer.cores or 1, update_progress)
