"""The versions of the code that produced a run."""

import platform
import subprocess
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

_LIBRARIES = "attnrl", "torch", "lightning", "hydra-core", "gymnasium", "ale-py", "numpy"


@cache
def get_versions() -> dict[str, str | None]:
    return {"python": platform.python_version(), "commit": _get_commit()} | {name: version(name) for name in _LIBRARIES}


def _get_commit() -> str | None:
    """Known only when attnrl runs from its own checkout."""
    source_directory = Path(str(files("attnrl"))).parent
    if source_directory.name != "src" or not (source_directory.parent / ".git").exists():
        return None
    command = "git describe --always --dirty --abbrev=12"
    process = subprocess.run(command, shell=True, cwd=source_directory, capture_output=True, text=True)
    return process.stdout.strip() or None
