"""`attnrl plan`: the jobs, the cost and the possible verdicts of `attnrl train -m` with the same arguments."""

import time
from pathlib import Path

from attnrl.analysis.power import Effect
from attnrl.sweeps.power_table import load_pilot
from attnrl.sweeps.preview import SweepPreview, preview_sweep


def main(
    overrides: list[str], effect: str, pilot: Path | None, timing: bool, multirun: bool, **config_flags: str | None
) -> None:
    """`multirun` is implied. `config_flags` are Hydra's `config_dir`, `config_path` and `config_name`."""
    start_time = time.monotonic() - time.process_time()  # until now this process has only imported modules
    gain = Effect.from_text(effect)
    pilot_study = load_pilot(pilot, gain)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in config_flags.items() if value is not None]

    def print_preview(preview: SweepPreview) -> None:
        from attnrl.sweeps.plan_summary import print_plan  # imports PyTorch, which an invalid argument does not need

        print_plan(preview, gain, pilot_study, timing, start_time)

    preview_sweep([*overrides, *flags], print_preview)
