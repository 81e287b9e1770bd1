"""Time `attnrl report` on 1,000 synthetic runs, in a new process: python benchmarks/report.py

Each run has an evaluation curve of 20 points, and evaluations under two conditions.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from synthetic_runs import add_synthetic_eval_curve, add_synthetic_evaluation, create_synthetic_run

MAX_SECONDS = 20
ENV_IDS = "amidar assault boxing breakout centipede gravitar name_this_game seaquest star_gunner time_pilot"
VARIANTS = ["ff", "none", "fam", "vam", "dam"]
CONDITIONS = [{"sticky_actions": 0.25, "noop_max": 0}, {"difficulty": 1}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="for each of 10 environments and 5 variants")
    parser.add_argument("--episodes", type=int, default=10_000, help="per run: 10M steps at 1,000 steps per episode")
    parser.add_argument("--keep", type=Path, help="write the runs to this directory, and keep them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.keep or Path(temporary_directory)
        jobs = list(product(ENV_IDS.split(), enumerate(VARIANTS), range(arguments.seeds)))
        rng = np.random.default_rng(0)
        for env_id, (rank, variant), seed in jobs:
            overrides = f"attention={variant} total_steps=10_000_000"
            score = 1_000 + 100 * rank
            run = create_synthetic_run(directory, overrides, seed, score, env_id, 200, arguments.episodes)
            add_synthetic_eval_curve(run, rng.normal(np.linspace(0.05, 1, 20) * score, 200).tolist())
            for env_values in CONDITIONS:
                add_synthetic_evaluation(run, rng.normal(0.8 * score, 200), env_values)
        megabytes = sum(path.stat().st_size for path in directory.glob("**/*.*")) / 1e6
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "attnrl", "report", directory], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start_time
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(
        f"{len(jobs):,} runs, {megabytes:,.0f} MB: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU); limit {MAX_SECONDS} s"
    )
    sys.exit(seconds > MAX_SECONDS)


if __name__ == "__main__":
    main()
