"""Pools that turn tasks into results: in supervised processes, or in this process."""

import contextlib
import logging
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

import torch.multiprocessing  # noqa: F401  (registers the reducers that send shared tensors to a worker)

from attnrl.errors import UserError
from attnrl.runtime import fork_server

log = logging.getLogger(__name__)

MAX_RESTART_COUNT = 3  # per worker
FAILURE_WINDOW_SECONDS = 600  # an older failure expires when the worker returns a result

_MAX_PENDING_TASKS = 2  # per worker, so that it never waits for its next task
_MAX_POLL_INTERVAL_SECONDS = 1  # a longer interval is Ctrl-Z or a suspended host, and is not a worker's idle time
_SHUTDOWN_TIMEOUT_SECONDS = 5


class Worker(Protocol):
    def __call__(self, task: Any, /) -> Any: ...

    def close(self) -> None: ...


# Given a worker's index, returns a picklable function that creates the worker. It is called again for each restart.
type WorkerFactory = Callable[[int], Callable[[], Worker]]


class WorkerFailureError(UserError):
    """A worker failed repeatedly. The message ends with the worker's error."""


class InlinePool:
    """One worker in this process, so that runs are reproducible and a debugger works."""

    is_ready = True

    def __init__(self, worker_factory: WorkerFactory) -> None:
        self.worker = worker_factory(0)()
        self._tasks: list[Any] = []

    @property
    def pending_count(self) -> int:
        return len(self._tasks)

    @property
    def has_capacity(self) -> bool:
        return not self._tasks

    def submit_task(self, task: Any) -> None:
        self._tasks.append(task)

    def collect_results(self, timeout: float) -> list[Any]:
        return [self.worker(self._tasks.pop())] if self._tasks else []

    def stop_restarting(self) -> None:
        pass

    def close(self) -> None:
        self.worker.close()


@dataclass
class _ErrorMessage:
    traceback: str


class _ReadyMessage:
    pass


@dataclass(kw_only=True)
class _WorkerHandle:
    index: int
    failure_times: list[float] = field(default_factory=list)
    is_alive: bool = False
    is_ready: bool = False
    pending_count: int = 0
    idle_seconds: float = 0.0  # since its last message, while one is expected

    def start_process(self, create_worker: Callable[[], Worker]) -> None:
        self.connection, child_connection = Pipe()
        with child_connection:
            self.process = fork_server.start_process(_serve_tasks, create_worker, child_connection)
        self.is_alive = True
        self.is_ready = False
        self.idle_seconds = 0.0

    def kill_process(self) -> str:
        """Return a description of its exit status. A worker has no state to save."""
        self.is_alive = False
        self.pending_count = 0
        exit_status = fork_server.kill_process(self.process)
        self.connection.close()
        return exit_status


class ProcessPool:
    """Workers have no common lock or queue, so a failed worker blocks no other. Its tasks are dropped."""

    def __init__(self, worker_factory: WorkerFactory, worker_count: int, timeout_seconds: float) -> None:
        self._worker_factory = worker_factory
        self._timeout_seconds = timeout_seconds
        self._restarts_workers = True
        self._poll_time = time.monotonic()
        self._workers = [_WorkerHandle(index=index) for index in range(worker_count)]
        try:
            for worker in self._workers:
                worker.start_process(worker_factory(worker.index))
        except BaseException:
            self.close()
            raise

    @property
    def is_ready(self) -> bool:
        return all(worker.is_ready for worker in self._live_workers)

    @property
    def pending_count(self) -> int:
        return sum(worker.pending_count for worker in self._workers)

    @property
    def has_capacity(self) -> bool:
        return any(worker.is_ready and worker.pending_count < _MAX_PENDING_TASKS for worker in self._live_workers)

    @property
    def _live_workers(self) -> list[_WorkerHandle]:
        return [worker for worker in self._workers if worker.is_alive]

    def submit_task(self, task: Any) -> None:
        ready_workers = (worker for worker in self._live_workers if worker.is_ready)
        worker = min(ready_workers, key=lambda worker: worker.pending_count)
        worker.pending_count += 1
        with contextlib.suppress(OSError):  # `collect_results` detects the failure
            worker.connection.send(task)

    def collect_results(self, timeout: float) -> list[Any]:
        readable_connections = wait([worker.connection for worker in self._live_workers], timeout)
        previous_poll_time = self._poll_time
        self._poll_time = time.monotonic()
        results = []
        for worker in self._live_workers:
            if worker.connection in readable_connections:
                results += self._receive_results(worker)
            elif worker.pending_count or not worker.is_ready:
                worker.idle_seconds += min(self._poll_time - previous_poll_time, _MAX_POLL_INTERVAL_SECONDS)
                if worker.idle_seconds > self._timeout_seconds:
                    message = f"no response within {self._timeout_seconds:g} s (trainer.worker_timeout_seconds)"
                    self._handle_worker_failure(worker, message)
        return results

    def stop_restarting(self) -> None:
        """For a shutdown, where the signal that stops this process may have terminated the workers too."""
        self._restarts_workers = False
        self._timeout_seconds = min(self._timeout_seconds, _SHUTDOWN_TIMEOUT_SECONDS)

    def close(self) -> None:
        for worker in self._live_workers:
            worker.kill_process()

    def _receive_results(self, worker: _WorkerHandle) -> list[Any]:
        worker.idle_seconds = 0
        try:
            message = worker.connection.recv()
        except EOFError, OSError:
            self._handle_worker_failure(worker, None)
            return []
        if isinstance(message, _ErrorMessage):
            self._handle_worker_failure(worker, message.traceback)
        elif isinstance(message, _ReadyMessage):
            worker.is_ready = True
        else:
            worker.pending_count -= 1
            window_start = self._poll_time - FAILURE_WINDOW_SECONDS
            worker.failure_times = [timestamp for timestamp in worker.failure_times if timestamp > window_start]
            return [message]
        return []

    def _handle_worker_failure(self, worker: _WorkerHandle, error_message: str | None) -> None:
        """Kill `worker`, and restart it unless the pool is shutting down.

        Raises:
            WorkerFailureError: The worker's recent failure count exceeds `MAX_RESTART_COUNT`.
        """
        exit_status = worker.kill_process()
        if not self._restarts_workers:
            return
        error_message = error_message or exit_status
        worker.failure_times.append(time.monotonic())
        if (failure_count := len(worker.failure_times)) > MAX_RESTART_COUNT:
            raise WorkerFailureError(f"Worker {worker.index} failed {failure_count} times. Last error: {error_message}")
        log.warning("Restarting worker %d: %s", worker.index, error_message.splitlines()[-1])
        worker.start_process(self._worker_factory(worker.index))


def _serve_tasks(create_worker: Callable[[], Worker], connection: Connection) -> None:
    try:
        worker = create_worker()
        connection.send(_ReadyMessage())
        while True:
            connection.send(worker(connection.recv()))
    except Exception:
        with contextlib.suppress(OSError):
            connection.send(_ErrorMessage(traceback.format_exc().strip()))
