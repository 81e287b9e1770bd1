"""Checks a GPU without network access: the tests, steps per second, a sweep, and Pong.

Stable-Baselines3 is timed if it is installed in attnrl's virtual environment. Run this on an idle host.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from timing.baselines import train_baseline
from timing.processes import ATTNRL_COMMAND, BENCHMARKS_DIRECTORY, StopTraining, start_process, train_attnrl
from timing.throughput import VANILLA_DQN, measure_throughput
from timing.time_to_score import train_until_target
from timing.upper_bound import measure_emulator_throughput

from attnrl.runtime import hardware

ENV_ID = "Breakout"
BASE_OVERRIDES = "logger=none trainer=gpu"
TIMING_SECONDS = 5
PONG_TIMEOUT_SECONDS = 100
# attnrl's overrides, and Stable-Baselines3's layout with the same batch size and epochs.
CASES = {
    "algo=a2c": "a2c_20 subprocess 32",
    "algo=ppo algo.epochs=3": "ppo subprocess 64",
    VANILLA_DQN: "dqn subprocess 16",
    "algo=pqn": None,  # Stable-Baselines3 has no PQN
}


def run_tests(overrides):
    test_path = BENCHMARKS_DIRECTORY.parent / "tests" / "algorithms" / "test_gpu.py"
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--numprocesses={min(hardware.get_cpu_count(), 8)}", test_path]
    )


def time_algorithms(overrides):
    emulator_rate = measure_emulator_throughput(ENV_ID, hardware.get_cpu_count())
    print(f"{emulator_rate:7,.0f} steps/s  the emulator alone, on {hardware.get_cpu_count()} cores", flush=True)
    for variant, sb3_layout in CASES.items():
        rate = measure_throughput(train_attnrl(f"{variant} {BASE_OVERRIDES} {overrides}", ENV_ID), TIMING_SECONDS)
        line = f"{rate:7,.0f} steps/s  {variant}  {rate / emulator_rate:.0%} of the emulator"
        if sb3_layout and find_spec("stable_baselines3"):
            sb3_progress = train_baseline("sb3", f"{sb3_layout} nature cuda", ENV_ID, sys.executable)
            sb3_rate = measure_throughput(sb3_progress, TIMING_SECONDS)
            line += f"; {rate / sb3_rate:.1f}× Stable-Baselines3's {sb3_rate:,.0f}"
        print(line, flush=True)


def time_sweep(overrides):
    """Print the total throughput of the jobs that a sweep runs concurrently by default."""
    sweep = f"-m env.id={ENV_ID} algo=ppo seed=range({hardware.get_cpu_count()}) total_steps=100M hydra.sweep.dir=."
    command = [*ATTNRL_COMMAND, "train", *f"{sweep} {BASE_OVERRIDES} {overrides}".split()]
    with (
        tempfile.TemporaryDirectory() as directory,
        start_process(command, directory) as process,
    ):
        # All jobs start together, and each writes its progress every 5 s.
        while not (start := read_progress(directory)) or min(steps for steps, _ in start.values()) == 0:
            if process.poll() is not None:
                return
            time.sleep(1)
        time.sleep(3 * TIMING_SECONDS)
        end = read_progress(directory)
        raise StopTraining
    rate = sum((end[job][0] - steps) / (end[job][1] - seconds) for job, (steps, seconds) in start.items())
    print(f"{rate:7,.0f} steps/s  {len(start)} jobs of algo=ppo in parallel", flush=True)


def read_progress(directory):
    results = {path: json.loads(path.read_text()) for path in Path(directory).glob("*/result.json")}
    return {path: (result["env_steps"], result["train_seconds"]) for path, result in results.items()}


def train_pong(overrides):
    train_until_target(f"algo=ppo {BASE_OVERRIDES} {overrides}", PONG_TIMEOUT_SECONDS)


def main():
    benchmarks = {"tests": run_tests, "algorithms": time_algorithms, "sweep": time_sweep, "pong": train_pong}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    parser.add_argument("--overrides", nargs="+", default=[], metavar="KEY=VALUE", help="for attnrl's runs")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no child process keeps training
    print(hardware.describe_hardware(), f"PyTorch {torch.__version__}")
    for name in options.only:
        print(f"\n{name}", flush=True)
        start_time = time.monotonic()
        benchmarks[name](" ".join(options.overrides))
        print(f"({time.monotonic() - start_time:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
