"""The tools for fault injection and leak detection, with short runs of their scripts."""

import subprocess
import sys

import pytest
from faulty_envs import Faulty, schedule_fault, verify_scheduled_faults
from lifecycle import BENCHMARKS_DIRECTORY


def run_script(name, arguments, directory):
    command = [sys.executable, BENCHMARKS_DIRECTORY / name, *arguments.split()]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=1200)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.integration
def test_a_sweep_recovers_from_random_kills(tmp_path):
    output = run_script("faults.py", "--kills 4 --seed 0 --algos a3c,ppo --parallel-fraction 0", tmp_path)
    assert "4 kills" in output
    assert "2 runs finished" in output


@pytest.mark.integration
def test_the_leak_check_detects_leaked_file_descriptors(tmp_path):
    source = "import time\nfiles = []\nfor _ in range(300):\n    files.append(open(__file__))\n    time.sleep(0.02)"
    (tmp_path / "leaky.py").write_text(source)
    output = run_script("leaks.py", f"--interval 0.02 -- {sys.executable} leaky.py", tmp_path)
    _, _, own_files_slope, *_ = output.split("per minute")[1].split()
    assert float(own_files_slope) > 0


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    ("function_name", "should_fire", "message"),
    [("renamed_function", True, "in renamed_function never fired"), ("step", False, "in step fired")],
)
def test_a_fault_that_contradicts_should_fire_fails_verification(function_name, should_fire, message):
    schedule_fault("nan_reward", at_step=1, function_name=function_name, should_fire=should_fire)
    env = Faulty()
    env.reset(seed=0)
    env.step(0)
    with pytest.raises(AssertionError, match=message):
        verify_scheduled_faults()
