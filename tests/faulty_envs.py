"""An environment with fault injection. Faults are scheduled as files, which reach workers and are not in the config."""

import contextlib
import json
import os
import secrets
import signal
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np

from attnrl.envs.tasks import Recall

FAULTY_ENV_OVERRIDES = "env=gym env.id=faulty_envs:Faulty-v0"

_DEFAULT_DIRECTORY = "faults"


class _ScheduledFault(NamedTuple):
    description: str
    paths: list[Path]  # an environment deletes one each time that the fault fires
    should_fire: bool


_scheduled_faults: list[_ScheduledFault] = []


def schedule_fault(
    *faults,
    at_step=30,
    function_name="collect_rollouts",
    max_count=1,
    fault_directory=_DEFAULT_DIRECTORY,
    should_fire=True,
):
    """Inject `faults` into the first environment that has taken `at_step` steps and is called by `function_name`.

    Args:
        faults: `raise`, `kill`, `hang`, `nan_reward`, `nan_observation`, or the name of a signal for this process.
        max_count: The maximum number of environments that it fires in.
        fault_directory: Holds the schedule. `env.options.fault_directory` selects the one that an environment reads.
        should_fire: The test fails at teardown unless the fault fired at least once, or if False, never.
    """
    request = json.dumps({"faults": faults, "at_step": at_step, "function_name": function_name, "pid": os.getpid()})
    paths = [Path(fault_directory, secrets.token_hex()).absolute() for _ in range(max_count)]
    Path(fault_directory).mkdir(exist_ok=True)
    for path in paths:
        path.write_text(request)
    _scheduled_faults.append(
        _ScheduledFault(f"{', '.join(faults)} at step {at_step} in {function_name}", paths, should_fire)
    )


def verify_scheduled_faults():
    """Assert `should_fire` of each fault since the last call. A fault never fires if its function was renamed."""
    scheduled_faults = _scheduled_faults.copy()
    _scheduled_faults.clear()
    for fault in scheduled_faults:
        has_fired = not all(path.exists() for path in fault.paths)
        assert has_fired == fault.should_fire, f"{fault.description} {'fired' if has_fired else 'never fired'}."


class Faulty(Recall):
    def __init__(self, fault_directory=_DEFAULT_DIRECTORY):
        super().__init__()
        self._step_count = 0
        self._requests = {}
        for path in Path(fault_directory).glob("*"):
            with contextlib.suppress(FileNotFoundError):
                self._requests[path] = json.loads(path.read_text())

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self._step_count += 1
        request = self._claim_due_request()
        for fault in request.get("faults", ()):
            if fault == "raise":
                raise RuntimeError("injected fault")
            elif fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            elif fault == "hang":
                time.sleep(3600)
            elif fault == "nan_reward":
                reward = np.nan
            elif fault == "nan_observation":
                observation[:] = np.nan
            else:
                os.kill(request["pid"], signal.Signals[fault])
        return observation, reward, *rest

    def _claim_due_request(self):
        for path, request in list(self._requests.items()):
            if self._step_count >= request["at_step"] and _is_on_call_stack(request["function_name"]):
                del self._requests[path]
                with contextlib.suppress(FileNotFoundError):  # another environment has claimed it
                    path.unlink()
                    return request
        return {}


def _is_on_call_stack(function_name):
    return any(frame.f_code.co_name == function_name for frame, _ in traceback.walk_stack(None))


gymnasium.register("Faulty-v0", f"{__name__}:Faulty")
