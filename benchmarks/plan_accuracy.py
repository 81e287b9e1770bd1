"""Compare the time that `attnrl plan` estimates with the sweep's: python benchmarks/plan_accuracy.py

It needs an idle host, and takes about five minutes on two cores. It fails if an estimate is off by more than 25%.
"""

import argparse
import re
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

MAX_ERROR = 0.25
SWEEPS = {
    "vector": "env=gym env.id=Acrobot-v1 algo=ppo seed=1,2,3,4 total_steps=60k",
    "image": "env=catch algo=a2c attention=uniform,dam seed=1,2 total_steps=30k",
    "atari": "env.id=SpaceInvaders algo=a3c attention=vam seed=1,2 total_steps=12k eval.episodes=10",
}


def run_command(command: str, overrides: str, directory: str) -> tuple[float, str]:
    """Return the seconds that `attnrl COMMAND -m OVERRIDES` takes, and its output."""
    start_time = time.monotonic()
    arguments = [sys.executable, "-m", "attnrl", command, "-m", *overrides.split(), "logger.mode=offline"]
    output = subprocess.check_output(arguments, cwd=directory, text=True)
    return time.monotonic() - start_time, output


def parse_estimate(output: str) -> int:
    hours, minutes, seconds = map(int, re.findall(r"Time: about (\d+):(\d+):(\d+)", output)[0])
    return 3600 * hours + 60 * minutes + seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", default=SWEEPS, help=f"{', '.join(SWEEPS)}, or a sweep's quoted overrides")
    sweeps = [SWEEPS.get(name, name) for name in parser.parse_args().sweeps]
    print("| Sweep | `plan` takes | Estimate | Actual | Ratio |\n|---|--:|--:|--:|--:|")
    ratios = []
    for overrides in sweeps:
        with TemporaryDirectory() as directory:
            plan_seconds, output = run_command("plan", overrides, directory)
            actual_seconds, _ = run_command("train", overrides, directory)
        estimate = parse_estimate(output)
        ratios.append(estimate / actual_seconds)
        durations = " | ".join(f"{seconds:.0f} s" for seconds in (plan_seconds, estimate, actual_seconds))
        print(f"| `{overrides}` | {durations} | {ratios[-1]:.2f} |", flush=True)
    sys.exit(int(any(abs(ratio - 1) > MAX_ERROR for ratio in ratios)))


if __name__ == "__main__":
    main()
