"""The wall-clock time of each command, on a small and a large input."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from timing.processes import ATTNRL_COMMAND, BENCHMARKS_DIRECTORY, start_process

MINIMAL_EVALUATION = "eval.episodes=1 eval.max_steps=1"
SEAQUEST = "train env.id=Seaquest hydra.run.dir=seaquest"
DQN = f"train env.id=Assault algo=dqn attention=ff hydra.run.dir=dqn {MINIMAL_EVALUATION}"
# They run in this order, as later ones use the runs of earlier ones.
COMMANDS = [
    "--help",
    "train --help",
    f"{SEAQUEST} total_steps=160",
    f"{SEAQUEST} total_steps=160",  # is skipped
    f"{SEAQUEST} total_steps=320",  # resumes
    f"{DQN} total_steps=20k",
    f"{DQN} total_steps=20.1k",  # resumes, with its replay buffer
    "eval seaquest eval.episodes=1",
    "eval seaquest",
    "eval seaquest --faithfulness eval.episodes=5",
    "watch seaquest --steps 60",
    "watch seaquest",
    "watch dqn --steps 60",  # has no attention, so shows saliency
    "watch dqn",
    "export seaquest",
    "status seaquest",
    "status many",
    "report seaquest",
    "train env=mountain_car algo=dqn",
    "train experiment=chang2022 total_steps=2000",
    "train env=gym env.id=Acrobot-v1",
    "train --config-dir . env=wide_catch model=patches attention=sharp",
]


def time_commands(_):
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(BENCHMARKS_DIRECTORY.parent / "examples" / "my_study", directory, dirs_exist_ok=True)
        for overrides in ("", "logger=none", "env=gym"):
            print(f"{_time_first_rollout(overrides):6.1f} s  first rollout of: attnrl train {overrides}", flush=True)
        for arguments in COMMANDS:
            if arguments == "status many":
                for index in range(1000):
                    shutil.copytree(
                        Path(directory, "seaquest"), Path(directory, "many", str(index)), ignore=_get_large_file_names
                    )
            start_time = time.perf_counter()
            subprocess.run([*ATTNRL_COMMAND, *arguments.split()], cwd=directory, check=True, capture_output=True)
            print(f"{time.perf_counter() - start_time:6.2f} s  attnrl {arguments}", flush=True)


def _get_large_file_names(_, names):
    return [name for name in names if not name.endswith((".json", ".yaml", ".csv"))]


def _time_first_rollout(overrides):
    with tempfile.TemporaryDirectory() as directory:
        command = [
            *ATTNRL_COMMAND,
            "train",
            "total_steps=160",
            "hydra.run.dir=.",
            *MINIMAL_EVALUATION.split(),
            *overrides.split(),
        ]
        metrics_path = Path(directory, "metrics.csv")
        start_time = time.perf_counter()
        with start_process(command, directory) as process:
            while process.poll() is None and not (metrics_path.exists() and metrics_path.stat().st_size):
                time.sleep(0.02)
            seconds = time.perf_counter() - start_time
    return seconds
