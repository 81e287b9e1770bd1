"""Spreading slow Python envs over processes, with the results that one process would give."""

import logging
import pickle
import signal
import statistics
import time
import traceback
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from attnrl.envs.gym import SequentialVectorEnv
from attnrl.envs.rendering import render_frames
from attnrl.envs.vector_env import StepResult, VectorEnv
from attnrl.envs.watchdog import apply_timeout
from attnrl.errors import UserError
from attnrl.runtime import fork_server
from attnrl.runtime.seeds import seed_global_generators

log = logging.getLogger(__name__)

_TIMED_STEP_COUNT = 16
_MIN_STEP_SECONDS_PER_PROCESS = 2e-3  # waking a process can take a millisecond on a virtual machine
_SERVER_START_SECONDS = 2.0  # the envs stay in this process while the fork server imports its modules
_CLOSE_TIMEOUT_SECONDS = 5

type EnvFactory = Callable[[Sequence[int]], SequentialVectorEnv]  # from seeds; it must be picklable


class _Reply(NamedTuple):
    step: StepResult | None  # None after a reset
    observations: np.ndarray
    target_regions: np.ndarray | None

    def compute_checksums(self) -> list[int]:
        """Return one for each env."""
        arrays = [self.observations, self.step.reward, self.step.ended] if self.step else [self.observations]
        return [zlib.crc32(b"".join(row.tobytes() for row in rows)) for rows in zip(*arrays, strict=True)]


class _Call(NamedTuple):
    method_name: str  # reset or step
    argument: Any  # one seed or action per env, or None
    checksums: list[int]  # of its reply


class ParallelVectorEnv(VectorEnv):
    """Starts with all envs in this process, and times their steps. If they are slow, some move to other processes.

    A process creates its envs from their seeds and replays all calls so far. If that fails or gives other results, as
    when the envs share a global generator, all envs stay here.
    """

    def __init__(self, create_envs: EnvFactory, seeds: Sequence[int], core_count: int) -> None:
        self._create_envs = create_envs
        self._seeds = seeds
        self._process_count = min(core_count, len(seeds))  # including this one
        self._local_envs = create_envs(seeds)
        self._local_indices = slice(None)
        self._processes: list[_EnvProcess] = []
        self._history: list[_Call] | None = []  # None once the envs have moved, or will not
        self._step_seconds: list[float] = []
        self._move_time = float("inf")
        self.spec = self._local_envs.spec
        self._collect_replies(None)

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        for process in self._processes:
            process.send_call("reset", seeds)
        self._local_envs.reset(seeds and seeds[self._local_indices])
        self._collect_replies(None)
        self._record_call("reset", seeds, None)

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions
        for process in self._processes:
            process.send_call("step", actions)
        self._local_envs.send(actions[self._local_indices])

    def receive(self) -> StepResult:
        start_time = time.perf_counter()
        step = self._collect_replies(self._local_envs.receive())
        if self._history is not None:
            self._step_seconds.append(time.perf_counter() - start_time)
            self._record_call("step", self._actions.copy(), step)
            if len(self._step_seconds) == _TIMED_STEP_COUNT:
                self._choose_process_count()
            elif start_time >= self._move_time:
                self._move_envs()
        return step

    def render(self) -> np.ndarray:
        return render_frames(self.spec, self.observations)

    def close(self) -> None:
        try:
            self._close_processes()
        finally:
            self._local_envs.close()

    def _collect_replies(self, local_step: Any) -> Any:
        """Set the observations of all envs, and return their step result."""
        reply = _get_reply(self._local_envs, local_step)
        if self._processes:
            reply = _concatenate_replies([reply, *(process.receive_reply() for process in self._processes)])
        step, self.observations, self.target_regions = reply
        return step

    def _record_call(self, method_name: str, argument: Any, step: StepResult | None) -> None:
        if self._history is not None:
            self._history.append(_Call(method_name, argument, _get_reply(self, step).compute_checksums()))

    def _choose_process_count(self) -> None:
        useful_count = int(statistics.median(self._step_seconds) / _MIN_STEP_SECONDS_PER_PROCESS)
        self._process_count = min(self._process_count, useful_count)
        if self._process_count > 1:
            fork_server.start_server()
            self._move_time = time.perf_counter() + _SERVER_START_SECONDS
        else:
            self._history = None

    def _move_envs(self) -> None:
        history, self._history = self._history or [], None
        groups = np.array_split(range(len(self._seeds)), self._process_count)
        local_indices, *remote_indices = (slice(int(group[0]), int(group[-1]) + 1) for group in groups)
        try:
            for indices in remote_indices:
                self._processes.append(_EnvProcess(self._create_envs, self._seeds, indices))
            self._replay_calls(history)
        except Exception as error:
            log.warning("The environments stay in one process, because another cannot reproduce them: %s", error)
            self._close_processes()
            return
        self._local_indices = local_indices
        self._local_envs.shrink(local_indices.stop)

    def _replay_calls(self, history: list[_Call]) -> None:
        for call in history:
            for process in self._processes:
                process.send_call(call.method_name, call.argument)
            for process in self._processes:
                if process.receive_reply().compute_checksums() != call.checksums[process.indices]:
                    raise ValueError("their results do not depend only on their seeds and actions.")

    def _close_processes(self) -> None:
        while self._processes:
            self._processes.pop().close()


class _EnvProcess:
    """A process that owns the envs at `indices`. It exits when this one does."""

    def __init__(self, create_envs: EnvFactory, seeds: Sequence[int], indices: slice) -> None:
        self.indices = indices
        self._is_busy = False
        self._connection, child_connection = Pipe()
        with child_connection:
            self._process = fork_server.start_process(_serve_calls, create_envs, seeds[indices], child_connection)

    def send_call(self, method_name: str, argument: Any) -> None:
        """`argument` is None, or has one element for each env of all processes."""
        self._is_busy = True
        with suppress(OSError):  # `receive_reply` reports it
            _send_message(self._connection, (method_name, None if argument is None else argument[self.indices]))

    @apply_timeout
    def receive_reply(self) -> _Reply:
        try:
            reply = self._connection.recv()
        except EOFError, OSError:
            self._process.join(_CLOSE_TIMEOUT_SECONDS)
            raise UserError(f"A process of the environment exited with code {self._process.exitcode}.") from None
        self._is_busy = False
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        self._connection.close()  # an idle process closes its envs and exits
        self._process.join(0 if self._is_busy else _CLOSE_TIMEOUT_SECONDS)
        fork_server.kill_process(self._process)


def _serve_calls(create_envs: EnvFactory, seeds: Sequence[int], connection: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # SLURM signals every process, and the parent finishes its rollout
    seed_global_generators(np.random.default_rng(seeds))
    try:
        with create_envs(seeds) as envs:
            while (call := _receive_call(connection)) is not None:
                method_name, argument = call
                _send_message(connection, _get_reply(envs, getattr(envs, method_name)(argument)))
    except Exception as error:
        with suppress(OSError):
            _send_message(connection, _make_picklable(error))


def _receive_call(connection: Connection) -> tuple[str, Any] | None:
    with suppress(EOFError, OSError):
        return connection.recv()
    return None


def _send_message(connection: Connection, message: Any) -> None:
    connection.send_bytes(pickle.dumps(message))  # `send` would copy its table of reducers for each message


def _make_picklable(error: Exception) -> Exception:
    """Return a copy of `error` that has its traceback as a note."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"In a process of the environment:\n{''.join(traceback.format_tb(error.__traceback__))}")
    return copy


def _get_reply(envs: VectorEnv, step: StepResult | None) -> _Reply:
    return _Reply(step, envs.observations, envs.target_regions)


def _concatenate_replies(replies: list[_Reply]) -> _Reply:
    steps, observations, regions = zip(*replies, strict=True)
    step = _concatenate_steps(steps) if steps[0] else None
    return _Reply(step, np.concatenate(observations), None if regions[0] is None else np.concatenate(regions))


def _concatenate_steps(steps: Sequence[StepResult]) -> StepResult:
    reward, terminated, truncated, life_lost = map(np.concatenate, list(zip(*steps, strict=True))[:4])
    result = StepResult(reward, terminated, truncated, life_lost, {}, {})
    offset = 0
    for step in steps:
        result.final_observations.update({offset + index: frame for index, frame in step.final_observations.items()})
        for name, values in step.episode_metrics.items():
            result.episode_metrics.setdefault(name, np.zeros(len(reward)))[offset : offset + len(values)] = values
        offset += len(step.reward)
    return result
