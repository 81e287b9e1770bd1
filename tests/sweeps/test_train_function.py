"""`attnrl.train`, from a test, a script and a notebook."""

import linecache
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
from faulty_envs import schedule_fault
from hydra import initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from lifecycle import assert_run_complete, get_train_arguments
from support import build_config, get_subprocess_env

import attnrl
from attnrl.errors import UserError
from attnrl.runtime import hardware
from attnrl.storage.run_directory import RunDirectory, find_runs
from attnrl.sweeps.arguments import to_command_line
from attnrl.training.fingerprint import compute_fingerprint

pytestmark = pytest.mark.usefixtures("working_directory")

DEFINITIONS_SOURCE = """
import gymnasium
from attnrl.envs.tasks import Recall
from attnrl.networks import NoAttention

REWARD_SCALE = 2

def scale_reward(reward):
    return REWARD_SCALE * reward

class ScaledRecall(Recall):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, scale_reward(reward), *rest

class ScriptAttention(NoAttention):
    def forward(self, features, hidden, maps):
        return super().forward(features, hidden, maps)

gymnasium.register("ScaledRecall-v0", ScaledRecall)
"""
SCRIPT_OVERRIDES = "env=gym env.id=ScaledRecall-v0 attention=none attention._target_=__main__.ScriptAttention"


def get_overrides(*overrides):
    return get_train_arguments(*overrides)[1:]


def get_process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGALRM)]
    hydra_variables = {name: value for name, value in os.environ.items() if name.startswith(("HYDRA", "ATTNRL"))}
    return list(sys.argv), handlers, hydra_variables, GlobalHydra.instance().hydra, HydraConfig.instance().cfg


@pytest.mark.integration
def test_train_resumes_skips_and_restores_the_process_state(capsys):
    with initialize_config_module("attnrl.conf", version_base="1.3"):
        state = get_process_state()
        schedule_fault("SIGINT")
        with pytest.raises(KeyboardInterrupt):
            attnrl.train(get_overrides())
        path = attnrl.train(get_overrides())
        assert "resuming at step" in capsys.readouterr().out
        assert attnrl.train(get_overrides()) == path
        assert "already finished" in capsys.readouterr().out
        assert get_process_state() == state
    assert_run_complete(RunDirectory(path), 400)
    assert attnrl.load(path).config.total_steps == 400


@pytest.mark.integration
def test_a_sweep_returns_its_directory_and_raises_for_a_failed_job(monkeypatch):
    monkeypatch.setattr("attnrl.sweeps.sweep.write_report", lambda sweep: None)
    schedule_fault("raise")
    with pytest.raises(UserError, match=r"did not finish: .*seed=1\. "):
        attnrl.train(get_overrides("seed=1,2"), multirun=True)
    directory = attnrl.train(get_overrides("-m seed=1,2"))
    assert directory == Path("multirun/default").absolute()
    assert sorted(attnrl.load_results(directory).seed) == [1, 2]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({"algo.gama": 0.9}, "Did you mean gamma"), (["--help"], "does not accept --help"), ("-cd", "needs a value")],
)
def test_invalid_input_raises_a_user_error(overrides, expected):
    with pytest.raises(UserError, match=expected):
        attnrl.train(overrides)


def test_a_mapping_is_formatted_as_overrides():
    overrides = {"seed": range(2), "model.head_sizes": [[8, 8]], "init_from": Path("a b"), "model._target_": int}
    assert to_command_line(overrides, True, "custom") == [
        "seed=0,1",
        "model.head_sizes=[8,8]",
        "init_from='a b'",
        "model._target_=builtins.int",
        *["--multirun", "--config-dir", "custom"],
    ]
    assert to_command_line({"model.head_sizes": [8, 8], "init_from": None}, False, None) == [
        "model.head_sizes=[8,8]",
        "init_from=null",
    ]


@pytest.mark.integration
@pytest.mark.parametrize("is_notebook", [False, True])
def test_definitions_of_an_unguarded_main_module_reach_other_processes(is_notebook):
    """The script trains with worker processes, and the notebook with job processes."""
    if is_notebook and hardware.get_cpu_count() < 2:
        pytest.skip("with one core, joblib runs jobs sequentially")
    sweep = "-m seed=1,2 algo=a2c hydra.launcher.n_jobs=2" if is_notebook else "algo=a3c"
    source = DEFINITIONS_SOURCE + textwrap.dedent(f"""
        import attnrl
        print("executed", file=open("executions.txt", "a"))
        attnrl.train("{SCRIPT_OVERRIDES} {sweep} total_steps=200 eval.episodes=2 logger=none trainer=cpu")
    """)
    Path("script.py").write_text(source)
    command = [sys.executable, "-c", source] if is_notebook else [sys.executable, "script.py"]
    process = subprocess.run(command, env=get_subprocess_env(), capture_output=True, text=True, timeout=600)
    assert (process.returncode, process.stderr) == (0, "")
    assert Path("executions.txt").read_text() == "executed\n"
    results = [run.read_result() for run in find_runs(["."])]
    run_count = 2 if is_notebook else 1
    assert [(result["status"], result["worker_restarts"]) for result in results] == [("finished", 0)] * run_count
    assert list(results[0]["code"]) == ["__main__.ScaledRecall", "__main__.ScriptAttention"]
    assert results[0]["code"] == results[-1]["code"]


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    ("old_text", "new_text", "edited_names"),
    [
        ("import gymnasium", "import gymnasium\n\nunrelated = 1", []),
        ("return REWARD_SCALE * reward", "return REWARD_SCALE*reward  # a comment", []),
        ("REWARD_SCALE = 2", "REWARD_SCALE = 3", ["__main__.ScaledRecall"]),
        ("REWARD_SCALE * reward", "REWARD_SCALE + reward", ["__main__.ScaledRecall"]),
        ("forward(features, hidden", "forward(-features, hidden", ["__main__.ScriptAttention"]),
    ],
)
def test_a_main_class_has_a_fingerprint_of_its_own_source(old_text, new_text, edited_names, monkeypatch):
    def compute_cell_fingerprint(source):
        """IPython also keeps a cell's source in `linecache` only."""
        module = ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", module)
        monkeypatch.setitem(linecache.cache, "<cell>", (len(source), None, source.splitlines(True), "<cell>"))
        exec(compile(source, "<cell>", "exec"), vars(module))
        return compute_fingerprint(build_config(SCRIPT_OVERRIDES))

    before = compute_cell_fingerprint(DEFINITIONS_SOURCE)
    after = compute_cell_fingerprint(DEFINITIONS_SOURCE.replace(old_text, new_text))
    assert len(before) == 2
    assert [name for name in before if before[name] != after[name]] == edited_names
