"""The libraries that attnrl is compared with, each in its own virtual environment."""

import shutil
import subprocess
import sys
import tempfile
from typing import NamedTuple

from timing.processes import BENCHMARKS_DIRECTORY, Progress, start_process


class Baseline(NamedTuple):
    name: str
    requirements: str
    python: str = sys.executable


# By the name of the script in benchmarks/baselines.
BASELINES = {
    "sb3": Baseline(
        "Stable-Baselines3",
        "stable-baselines3==2.9.2 torch==2.16.0 opencv-python-headless ale-py==0.12.1 minigrid==3.4.0",
    ),
    # Its latest release needs NumPy 1, Gymnasium 0.29 and TorchScript, and therefore an older Python and PyTorch.
    "sf": Baseline(
        "Sample Factory",
        "sample-factory==2.1.1 torch==2.13.0 envpool==0.8.4 numpy<2 gymnasium<1 shimmy<2",
        "python3.11",
    ),
}


def filter_installable_baselines(scripts):
    for script in scripts:
        baseline = BASELINES[script]
        if shutil.which(baseline.python):
            yield script
        else:
            print(f"{baseline.name} is skipped: it needs {baseline.python} on the PATH.", flush=True)


def train_baseline(script, arguments, env_id, python=None):
    """Yield the `Progress` of one run, until the generator is closed.

    Args:
        python: An interpreter that has the baseline installed. By default it is installed, which needs a network.
    """
    script_path = BENCHMARKS_DIRECTORY / "baselines" / f"{script}.py"
    command = [python or _install_baseline(script), script_path, env_id, *arguments.split()]
    with tempfile.TemporaryDirectory() as directory, start_process(command, directory, subprocess.PIPE) as process:
        for line in process.stdout:
            if line.startswith("progress "):
                yield Progress(*map(float, line.split()[1:]))
    raise RuntimeError(f"{script}.py {arguments} exited early.")


def _install_baseline(script):
    """Return the interpreter of the baseline's virtual environment, which is rebuilt if its requirements changed."""
    baseline = BASELINES[script]
    directory = BENCHMARKS_DIRECTORY / "baselines" / ".venv" / script
    python = directory / "bin" / "python"
    stamp_path = directory / "installed"
    if not stamp_path.exists() or stamp_path.read_text() != baseline.requirements:
        subprocess.run([baseline.python, "-m", "venv", "--clear", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *baseline.requirements.split()], check=True)
        stamp_path.write_text(baseline.requirements)
    return python
