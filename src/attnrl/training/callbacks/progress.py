"""A progress bar on a terminal, and plain lines anywhere else."""

import shutil
import sys
import time
from statistics import fmean
from typing import Any

from lightning import Callback
from tqdm import tqdm

from attnrl.training.callbacks.metrics import MetricsCallback

_LINE_INTERVAL_SECONDS = 10
_LINE_FORMAT = "{n:,}/{total:,} steps{postfix}, {remaining} left"
_BAR_FORMAT = "{percentage:3.0f}%|{bar}| " + _LINE_FORMAT


class ProgressCallback(Callback):
    def __init__(self, metrics: MetricsCallback, run_name: str) -> None:
        self._metrics = metrics
        self._module = metrics.module
        self._run_name = run_name
        self._is_terminal = sys.stdout.isatty()

    def on_train_start(self, *_: Any) -> None:
        self._initial_steps = self._module.env_steps
        self._initial_seconds = self._module.train_seconds
        self._print_time = time.monotonic()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if not trainer.should_stop and (
            self._is_terminal or time.monotonic() - self._print_time >= _LINE_INTERVAL_SECONDS
        ):
            self._print_progress(is_final=False)

    def on_train_end(self, *_: Any) -> None:
        self._print_progress(is_final=True)

    def _print_progress(self, is_final: bool) -> None:
        self._print_time = time.monotonic()
        if self._is_terminal:
            bar = self._format_progress(_BAR_FORMAT, shutil.get_terminal_size().columns - 1)
            print(f"\r{bar}", end="\n" if is_final else "", flush=True)
        else:
            print(f"{self._run_name}: {self._format_progress(_LINE_FORMAT)}", flush=True)

    def _format_progress(self, bar_format: str, width: int | None = None) -> str:
        module = self._module
        scores = self._metrics.recent_scores
        seconds = module.train_seconds - self._initial_seconds
        rate = (module.env_steps - self._initial_steps) / seconds if seconds else 0
        postfix = f"{rate:,.0f} steps/s" + (f", score {fmean(scores):.4g}" if scores else "")
        total = max(module.cfg.total_steps, module.env_steps)
        return tqdm.format_meter(
            module.env_steps, total, seconds, width, rate=rate, bar_format=bar_format, postfix=postfix
        )
