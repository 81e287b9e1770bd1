import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ATTNRL_COMMAND, TESTS_DIRECTORY, get_subprocess_env, run_cli

pytestmark = pytest.mark.integration

REPOSITORY_ROOT = TESTS_DIRECTORY.parent


def test_the_wheel_contains_every_module_config_and_asset(tmp_path):
    source = tmp_path / "source"
    ignore_build_files = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for directory in ("src", "conf"):
        shutil.copytree(REPOSITORY_ROOT / directory, source / directory, ignore=ignore_build_files)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / file, source)
    expected = {file.relative_to(source).as_posix() for file in source.glob("*/**/*") if file.is_file()}
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        actual = {name for name in wheel.namelist() if name.startswith("attnrl/")}
    assert actual == {name.removeprefix("src/") if name.startswith("src/") else f"attnrl/{name}" for name in expected}


def test_help_imports_no_heavy_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "attnrl", "--help"], capture_output=True, text=True
    )
    assert "train" in process.stdout and "report" in process.stdout
    assert not any(f" {library}\n" in process.stderr for library in ("torch", "numpy", "hydra"))


def test_a_command_that_succeeds_leaves_stderr_empty(tmp_path):
    arguments = "env=gym total_steps=200 algo.workers=0 eval.episodes=1 hydra.run.dir=run"
    assert run_cli("train", *arguments.split(), cwd=tmp_path).stderr == ""
    assert run_cli("export", "run", cwd=tmp_path).stderr == ""


def test_output_that_cannot_be_written_is_reported():
    with Path("/dev/full").open("w") as full:
        arguments = [*ATTNRL_COMMAND, "status", TESTS_DIRECTORY / "stored_runs"]
        buffered_env = get_subprocess_env(PYTHONUNBUFFERED="")
        process = subprocess.run(arguments, env=buffered_env, stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.returncode and "No space left" in process.stderr


def test_the_fork_server_of_a_killed_trainer_exits_without_output():
    script = (
        "import os; from attnrl.runtime import fork_server; "
        "fork_server.start_process(os.getpid).join(); os.kill(os.getpid(), 9)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stderr) == (-9, "")
