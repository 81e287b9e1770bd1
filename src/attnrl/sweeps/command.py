"""One invocation of `attnrl train` or `attnrl.train`: a plain Hydra app."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from attnrl.errors import UserError
from attnrl.runtime.logs import configure_logging
from attnrl.runtime.signals import SignalExit
from attnrl.runtime.user_modules import WORKING_DIRECTORY_VARIABLE, enable_working_directory_imports
from attnrl.sweeps import composition, hydra_compat, sweep
from attnrl.sweeps.arguments import to_hydra_arguments
from attnrl.sweeps.override_validation import to_user_error


def execute_command(arguments: Sequence[str]) -> sweep.Sweep:
    """Run the jobs that `arguments` describe. A multirun ends with a table of its jobs and a report."""
    hydra_arguments = to_hydra_arguments(arguments)
    enable_working_directory_imports()
    state = sweep.Sweep()
    try:
        with (
            _translate_errors(),
            _set_process_state(hydra_arguments),
            hydra_compat.isolate_hydra(),
            state.use_as_active_sweep(),
        ):
            composition.register_schemas_and_resolvers()
            hydra.main(f"pkg://{composition.CONFIG_PACKAGE}", "config", version_base="1.3")(_JobFunction(state))()
    finally:
        state.unfinished_runs = sweep.print_status_table(state)
    sweep.write_report(state)
    return state


def train_in_process(arguments: Sequence[str]) -> Path:
    """`execute_command` for `attnrl.train`: return the output directory, and raise where the command would exit."""
    if threading.current_thread() is not threading.main_thread():
        raise UserError("attnrl.train installs signal handlers, so it must be called from the main thread.")
    configure_logging()
    try:
        state = execute_command(arguments)
    except SignalExit as signal_exit:
        if signal_exit.signal_number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    except OSError as error:
        raise UserError(str(error)) from error
    if state.unfinished_runs:
        raise UserError(
            f"These jobs in {state.output_directory} did not finish: {'; '.join(state.unfinished_runs)}. "
            "The same call resumes them."
        )
    assert state.output_directory
    return state.output_directory


class _JobFunction:
    """Hydra's task function. Unpickling it prepares a launcher's job process."""

    def __init__(self, state: sweep.Sweep) -> None:
        self._state = state

    def __call__(self, cfg: DictConfig) -> float:
        """Return the final score, for a sweeper to maximize."""
        from attnrl.sweeps.job import execute_job  # imports PyTorch, which `--help` does not need

        return execute_job(cfg, self._state.progress_tracker)

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_up_job_process, (self._state.job_initializers,)


def _set_up_job_process(initializers: list[Callable[[], None]]) -> _JobFunction:
    configure_logging()
    hydra_compat.patch_file_loading()
    for initializer in initializers:
        initializer()
    return _JobFunction(sweep.Sweep(job_initializers=initializers))


@contextmanager
def _set_process_state(hydra_arguments: list[str]) -> Iterator[None]:
    """Set `sys.argv` and the environment variables that Hydra and the jobs read, and restore them on exit."""
    variables = {
        "HYDRA_FULL_ERROR": "1",  # Hydra then raises its errors instead of exiting
        WORKING_DIRECTORY_VARIABLE: str(Path.cwd()),
    }
    original_variables = {name: os.environ[name] for name in variables if name in os.environ}
    original_argv = sys.argv
    sys.argv = ["attnrl train", *hydra_arguments]
    os.environ |= variables
    try:
        yield
    finally:
        sys.argv = original_argv
        for name in variables:
            os.environ.pop(name, None)
        os.environ |= original_variables


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        try:
            yield
        except hydra_compat.HydraAbort as abort:
            raise abort.error from abort.error.__cause__
    except (HydraException, OmegaConfBaseException) as error:
        raise to_user_error(error) from None
    except BrokenExecutor:  # joblib terminates all its processes when one is killed
        raise UserError(
            "A job process was killed, perhaps for lack of memory. The same command resumes the sweep."
        ) from None
    except UnicodeDecodeError as error:
        raise UserError(f"Cannot read a config file: {error}. Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise UserError("Cannot read a config file: " + " ".join(str(error).split())) from None
