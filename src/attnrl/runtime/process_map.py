"""One function over many tasks, in processes. A process that exits loses only the task that it was running."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, cast

from attnrl.runtime import fork_server


def map_in_processes[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], process_count: int
) -> Generator[tuple[Task, Result | ChildProcessError]]:
    """Yield each task with its result, in order of completion. Closing the generator kills the processes."""
    waiting_tasks = deque(tasks)
    processes: dict[Connection, BaseProcess] = {}
    running_tasks: dict[Connection, Task] = {}
    try:
        while waiting_tasks or running_tasks:
            while waiting_tasks and len(running_tasks) < process_count:
                if not (connection := next(iter(processes.keys() - running_tasks.keys()), None)):
                    connection, child_connection = Pipe()
                    with child_connection:
                        processes[connection] = fork_server.start_process(_serve_tasks, function, child_connection)
                running_tasks[connection] = waiting_tasks.popleft()
                with suppress(OSError):  # `recv` detects the failure
                    connection.send(running_tasks[connection])
            for connection in cast(list[Connection], wait(running_tasks)):
                try:
                    result = connection.recv()
                except EOFError, OSError:
                    exit_status = fork_server.kill_process(processes.pop(connection))
                    connection.close()
                    result = ChildProcessError(f"Its process ended with {exit_status}.")
                yield running_tasks.pop(connection), result
    finally:
        for connection, process in processes.items():
            fork_server.kill_process(process)
            connection.close()


def _serve_tasks(function: Callable[[Any], Any], connection: Connection) -> None:
    while True:
        connection.send(function(connection.recv()))
