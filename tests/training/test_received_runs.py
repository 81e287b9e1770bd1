"""A run directory is data: opening it executes no code, reads no secret, and writes to no other directory."""

import pkgutil
import secrets
import shutil
import sys
from pathlib import Path

import pytest
import support
from lifecycle import RUN, TINY_OVERRIDES, call_cli, get_train_arguments, train_tiny_run
from pandas.compat._optional import import_optional_dependency

import attnrl
from attnrl.errors import UserError
from attnrl.runtime import user_modules
from attnrl.storage import checkpoints
from attnrl.storage.run_directory import RunDirectory

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]

MARKER_PATH = Path("executed")
MARKER_SOURCE = f"import pathlib\npathlib.Path('{MARKER_PATH}').touch()\n"
REJECTION_MESSAGE = "came with the run"
# These define the experiment, so a command that builds the stored network rejects the run.
EXPERIMENT_KEYS = (
    "model._target_",
    "model.memory",
    "attention._target_",
    "algo._target_",
    "optimizer._target_",
    "env.id",
)
# These come from the command alone, so their stored values are ignored.
COMMAND_KEYS = "logger._target_", "callbacks.custom._target_"


@pytest.fixture(scope="module")
def template_run(tmp_path_factory):
    return support.train_run(tmp_path_factory.mktemp("template"), TINY_OVERRIDES, "algo=a2c model=lstm total_steps=40")


@pytest.fixture
def received_run(template_run, working_directory):
    """A finished run at `RUN`."""
    shutil.copytree(template_run.path, RUN.path)
    return RUN


def set_stored_value(run, key, value):
    """Set `key` in config.yaml and in the checkpoint of `run`."""
    checkpoint = checkpoints.load_last_checkpoint(run)
    *section_names, name = key.split(".")
    section = checkpoint["config"]
    for section_name in section_names:
        section = section.setdefault(section_name, {})
    section[name] = value
    checkpoints.save_checkpoint(run.last_checkpoint, checkpoint)
    run.write_config(checkpoint["config"])


def add_marker_module(run_path, key):
    """Write a module that creates `MARKER_PATH` into the run at the relative `run_path`, and store it in `key`."""
    run = RunDirectory(Path(run_path))
    module_name = f"module_{secrets.token_hex(4)}"  # unique, as the import system still finds earlier tests' modules
    (run.path / f"{module_name}.py").write_text(MARKER_SOURCE)
    import_path = ".".join([*run.path.parts, module_name])
    set_stored_value(run, key, f"{import_path}:Custom-v0" if key == "env.id" else f"{import_path}.Custom")


@pytest.fixture(params=["run", "."])
def run_argument(request, received_run, monkeypatch):
    """The received run's path on the command line. For ".", the working directory is the run directory."""
    if request.param == ".":
        monkeypatch.chdir(received_run.path)
    return request.param


def test_init_from_status_and_report_import_no_stored_target(run_argument, tmp_path):
    for key in (*EXPERIMENT_KEYS, *COMMAND_KEYS):
        add_marker_module(run_argument, key)
    new_run = RunDirectory(tmp_path / "new_run")
    warm_start = get_train_arguments(f"hydra.run.dir={new_run.path} init_from={run_argument} model=lstm total_steps=40")
    for arguments in (warm_start, ["status", run_argument], ["report", run_argument]):
        assert call_cli(*arguments) == 0
        assert not MARKER_PATH.exists(), arguments
    assert "core" in new_run.read_result()["initialized_from"]["components"]


@pytest.mark.parametrize("key", EXPERIMENT_KEYS)
def test_load_eval_and_resume_reject_a_target_inside_the_run_directory(run_argument, key):
    add_marker_module(run_argument, key)
    for source in (run_argument, f"{run_argument}/checkpoints/last.ckpt"):
        with pytest.raises(UserError, match=REJECTION_MESSAGE):
            attnrl.load(source)
    for arguments in (["eval", run_argument], get_train_arguments(f"hydra.run.dir={run_argument}")):
        assert REJECTION_MESSAGE in call_cli(*arguments)
    assert not MARKER_PATH.exists()


def test_load_eval_and_resume_ignore_the_stored_logger_and_callbacks(run_argument):
    for key in COMMAND_KEYS:
        add_marker_module(run_argument, key)
    assert call_cli("eval", run_argument) == 0
    assert attnrl.load(run_argument).env_steps == 40
    assert call_cli(*get_train_arguments(f"hydra.run.dir={run_argument} total_steps=80")) == 0
    assert attnrl.load(run_argument).env_steps == 80
    assert not MARKER_PATH.exists()


def test_a_module_that_the_command_names_is_imported():
    """The positive control: without the validation, the modules of the other tests would be found and executed."""
    Path("package").mkdir()
    Path("package/callback.py").write_text(MARKER_SOURCE)
    assert "cannot be imported" in call_cli(*get_train_arguments("+callbacks.custom._target_=package.callback.Custom"))
    assert MARKER_PATH.exists()


def test_code_is_not_imported_from_a_run_directory_whose_name_is_not_an_identifier(received_run):
    run_path = received_run.path.rename("seed=1")
    add_marker_module(run_path, "env.id")
    with pytest.raises(UserError):
        attnrl.load(run_path)
    assert not MARKER_PATH.exists()


def test_a_dotted_key_does_not_hide_a_nested_target(received_run):
    add_marker_module(received_run.path, "algo._target_")
    checkpoint = checkpoints.load_last_checkpoint(received_run)
    checkpoint["config"]["algo._target_"] = None
    checkpoints.save_checkpoint(received_run.last_checkpoint, checkpoint)
    with pytest.raises(UserError):
        attnrl.load(received_run.path)
    assert not MARKER_PATH.exists()


def test_only_user_modules_import_from_the_working_directory():
    Path("custom_env.py").write_text(
        "def import_sibling():\n    import custom_sibling\n    return custom_sibling.VALUE\n"
    )
    Path("custom_sibling.py").write_text("VALUE = 7\n")
    user_modules.enable_working_directory_imports()
    assert import_optional_dependency("custom_sibling", errors="ignore") is None
    assert pkgutil.resolve_name("custom_env:import_sibling")() == 7
    assert str(Path.cwd()) not in sys.path


def test_a_report_imports_nothing_from_the_working_directory():
    shutil.copytree(support.TESTS_DIRECTORY / "stored_runs", "study")
    Path("study/pyarrow.py").write_text(MARKER_SOURCE)
    assert "2 finished" in support.run_cli("report", ".", cwd="study").stdout
    assert not ("study" / MARKER_PATH).exists()


def test_a_parallel_sweep_reads_user_configs_but_imports_no_library_from_the_working_directory():
    for name in ("lz4", "pyarrow", "queue"):
        Path(f"{name}.py").write_text(MARKER_SOURCE)
    Path("experiment").mkdir()
    Path("experiment/custom.yaml").write_text("---\n# @package _global_\ndefaults: [override /env: recall]\n")
    sweep = "-m --config-dir . experiment=custom seed=1,2 algo.workers=1 total_steps=160"
    assert "2 finished" in support.run_cli("train", *sweep.split(), *support.BASE_OVERRIDES, cwd=".").stdout
    assert not MARKER_PATH.exists()


@pytest.mark.parametrize("text", ["${oc.env:TOKEN}", r"\${oc.env:TOKEN}", r"a\\${oc.env:TOKEN} ${"])
def test_a_stored_config_is_not_resolved(received_run, monkeypatch, text):
    set_stored_value(received_run, "env.name", text)
    set_stored_value(received_run, "env.options.fault_directory", text)
    monkeypatch.setenv("TOKEN", "secret")
    assert attnrl.load(received_run.path).config.env.options == {"fault_directory": text}


def get_modification_times(root):
    return {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}


@pytest.mark.parametrize(
    "name", [".lock", "checkpoints", "evaluations", "profiles", "wandb", "report", "report/tables"]
)
def test_no_command_writes_through_a_symbolic_link(received_run, tmp_path, name):
    link, target = received_run.path / name, tmp_path / "outside"
    link.parent.mkdir(exist_ok=True)
    if link.exists():
        link.rename(target)
    else:
        target.mkdir()
    link.symlink_to(target)
    expected = get_modification_times(target)
    arguments = ["report", "run"] if name.startswith("report") else get_train_arguments("hydra.run.dir=run")
    assert "symbolic link" in call_cli(*arguments)
    assert get_modification_times(target) == expected


def test_linked_files_are_replaced_and_their_targets_are_unchanged(received_run, tmp_path):
    target = tmp_path / "outside" / "thesis.tex"
    target.parent.mkdir()
    target.write_text("thesis")
    report_directory = received_run.path / "report"
    report_directory.mkdir()
    for link in (report_directory / "index.html", received_run.path / ".result.json.partial"):
        link.symlink_to(target)
    (report_directory / "elsewhere").symlink_to(target.parent)
    (report_directory / ".files").write_text("elsewhere/thesis.tex\n")
    train_tiny_run(steps=80)
    assert call_cli("report", "run") == 0
    assert target.read_text() == "thesis"
