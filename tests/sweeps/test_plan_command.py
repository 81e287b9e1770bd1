"""`attnrl plan`, and the warning of a sweep that cannot reach a verdict."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from lifecycle import call_cli, find_local_runs, get_train_arguments
from support import build_config
from synthetic_runs import create_synthetic_run

from attnrl.sweeps import duration
from attnrl.training import timing
from attnrl.training.plan import RunPlan

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]

CARTPOLE = "env=gym env.id=CartPole-v1 algo=ppo trainer=cpu"


@pytest.fixture
def run_plan(capsys):
    def run(*arguments):
        """Return the output's lines, with the spaces between columns collapsed."""
        capsys.readouterr()
        assert call_cli("plan", *" ".join(arguments).split()) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.fixture
def temporary_directory(monkeypatch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def find_line(lines, prefix):
    (line,) = [line for line in lines if line.startswith(prefix)]
    return line


def list_files():
    return {path: path.lstat().st_mtime_ns for path in Path().rglob("*")}


def test_plan_lists_jobs_and_sizes_and_changes_no_file(run_plan):
    assert call_cli(*get_train_arguments("-m seed=1")) == 0
    (run,) = find_local_runs()
    files = list_files()
    overrides = get_train_arguments("-m model=auto seed=1,2 --no-timing")[1:]  # a default, so seed 1 is that run
    lines = run_plan(*overrides)
    assert lines[0] == "Jobs in multirun/default: 2, of which 1 finished. Steps left: 400."
    assert [line.split()[1:] for line in lines[2:4]] == [["finished", "0"], ["waiting", "400"]]
    assert f" 2 {run.read_result()['parameters']:,} " in lines[6]
    assert "with 1 job at a time" in find_line(lines, "Memory:")
    assert find_line(lines, "There are no contrasts")
    assert list_files() == files

    assert run_plan(*overrides, "total_steps=1000")[0].endswith("0 finished. Steps left: 1,600.")
    assert run_plan(*overrides, "seed=1")[-1] == "All jobs are finished."


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("seed=1,2,3,4", "4 impossible: it needs at least 5 seeds 0% 22"),
        ("seed=1,2,3,4,5 --effect 3sd", "5 possible 8"),
        ("seed=1,2,3 env.id=CartPole-v1,Acrobot-v1", "3 possible "),
    ],
)
def test_plan_says_whether_a_verdict_is_possible(run_plan, overrides, expected):
    lines = run_plan(CARTPOLE, "model=mlp,lstm --no-timing", overrides)
    assert find_line(lines, "lstm against mlp ").startswith(f"lstm against mlp {expected}")
    assert not list_files()


def test_finished_runs_of_other_commands_count_as_seeds(run_plan):
    for model in "mlp", "lstm":
        for seed in 1, 2, 3:
            create_synthetic_run(Path("multirun/default"), f"{CARTPOLE} model={model}", seed, 1.0)
    lines = run_plan(CARTPOLE, "model=mlp,lstm seed=4,5 --no-timing")
    assert find_line(lines, "lstm against mlp 5 possible")


def test_pilot_converts_points_to_standard_deviations(run_plan):
    for seed, score in enumerate([180, 200, 220]):
        create_synthetic_run(Path("pilot"), CARTPOLE, seed, score)
    sweep = f"{CARTPOLE} model=mlp,lstm seed=1,2,3,4,5 --no-timing"
    expected = find_line(run_plan(sweep, "--effect 2sd"), "lstm against")
    for effect in "40", "20%":
        lines = run_plan(sweep, "--pilot pilot --effect", effect)
        row, _, upper_seed_count = find_line(lines, "lstm against").rpartition(" ")
        assert row == expected
        assert int(upper_seed_count.strip("()")) > int(row.split()[-1])
        assert "Pilot on CartPole-v1: mean 200, SD between runs 20, so the gain is 40 points or 2 SD." in lines
    assert "no spread for env.id=Acrobot-v1" in call_cli("plan", *sweep.split(), "env.id=Acrobot-v1", "--pilot=pilot")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--effect 20", "Add --pilot DIRECTORY"),
        ("--pilot missing", "missing is not a directory"),
        ("algo.gama=0.9", "Unknown key algo.gama"),
        (f"{CARTPOLE} algo.minibatches=100000", "algo.minibatches"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, expected):
    assert expected in call_cli("plan", *arguments.split())
    assert not list_files()


def test_jobs_on_a_cluster_are_not_timed(run_plan):
    lines = run_plan(CARTPOLE, "hydra/launcher=submitit_slurm")
    assert find_line(lines, "Memory:").endswith("for each job.")
    assert "compute node" in find_line(lines, "Time:")


def test_launch_warns_if_no_verdict_is_possible(caplog):
    assert call_cli(*get_train_arguments("-m model=mlp,lstm total_steps=40")) == 0
    assert "cannot reach any verdict. For lstm against mlp, it needs at least 5 seeds." in caplog.text


def test_launch_warning_imports_no_slow_library():
    code = "import sys, attnrl.sweeps.planned_report; assert not {'pandas', 'scipy.stats'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("job_count", [1, 2])
def test_timing_leaves_no_file(run_plan, temporary_directory, job_count):
    overrides = f"algo=dqn algo.workers=0 seed=1,2,3 total_steps=800 hydra.launcher.n_jobs={job_count}"
    lines = run_plan(CARTPOLE, "logger=none eval.episodes=2 algo.rollout_steps=2 algo.learning_starts=600", overrides)
    assert re.match(r"Time: about 0:0\d:\d\d on this host", lines[-1])
    assert "of replay buffers" in find_line(lines, "Disk:")
    assert not list_files()
    assert not list(temporary_directory.glob("attnrl*"))


def test_untimed_configs_get_the_cost_of_their_agent(run_plan, monkeypatch):
    def run_trials(jobs, *_):
        return 0, [create_cost(learning_step_seconds=planned.plan.cfg.algo.epochs) for planned in jobs]

    monkeypatch.setattr(duration, "_run_trials", run_trials)
    monkeypatch.setattr(duration, "_MAX_TRIALS_PER_PROCESS", 2)
    sweep = "algo.epochs=1,2 algo.gamma=0.9,0.99 env.id=CartPole-v1,Acrobot-v1 hydra.launcher.n_jobs=1"
    lines = run_plan(CARTPOLE, sweep, "total_steps=7200")
    assert "Time: about 1 day, " in lines[-2]  # 4 jobs of 2 hours and 4 of 4 hours
    assert lines[-1] == "That is from a sample of 2 of the 4 configs."


def create_cost(**values):
    return timing.RunCost(**dict.fromkeys(timing.RunCost.__annotations__, 0) | values)


def test_cost_covers_the_remaining_steps_and_all_evaluations():
    cfg = build_config("env=gym env.id=CartPole-v1 algo=dqn total_steps=10000 algo.learning_starts=1000")
    cost = create_cost(fixed_seconds=5, collection_step_seconds=1, learning_step_seconds=10)
    assert cost.estimate_seconds(RunPlan(cfg, {})) == 5 + 1000 + 90_000
    assert cost.estimate_seconds(RunPlan(cfg, {"env_steps": 4000})) == 5 + 60_000

    cost = create_cost(evaluation_setup_seconds=1, evaluation_step_seconds=2, episode_length=10)
    assert cost.estimate_seconds(RunPlan(cfg, {})) == 1 + 30 * 10 * 2
    assert cost.estimate_seconds(RunPlan(cfg, {}), episode_length=500) == 1 + 30 * 500 * 2
    cfg.eval.every_steps = 3000
    assert cost.estimate_seconds(RunPlan(cfg, {"env_steps": 4000})) == 3 * 601


def test_makespan_follows_the_launch_order():
    assert duration.compute_makespan([1, 1, 1], 2) == 2
    assert duration.compute_makespan([5, 1, 1, 1], 2) == 5
    assert duration.compute_makespan([1, 1, 1, 5], 2) == 6
