"""A failed run records its error in result.json, where `attnrl status` can read it from any host."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from attnrl.errors import UserError
from attnrl.storage.run_directory import RunDirectory

_DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def record_failure(run: RunDirectory) -> Iterator[None]:
    """The caller holds the lock of `run`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:
            user_error = UserError(
                f"The disk is full, so {run.path} cannot be written. Its last checkpoint is valid: "
                "free some space and run the command again."
            )
            write_failure(run, user_error)
            raise user_error from error
        write_failure(run, error)
        raise


def write_failure(run: RunDirectory, error: Exception) -> None:
    result = run.read_result_if_exists()
    if result.get("status") == "finished":  # a continuation that could not start keeps the earlier result
        return
    lines = str(error).splitlines() or [""]
    reason = lines[-1] if isinstance(error, UserError) else f"{type(error).__name__}: {lines[0]}"
    with suppress(OSError):
        run.write_result(result | {"status": "failed", "error": reason})
