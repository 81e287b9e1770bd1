"""The cores and the memory that are available to this process."""

import ctypes
import os
import platform
import resource
import shutil
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import joblib
import psutil
import torch

_M_TRIM_THRESHOLD = -1  # the parameters of `mallopt`
_M_MMAP_THRESHOLD = -3
_SHARED_MEMORY = Path("/dev/shm")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUPS = Path("/proc/self/cgroup")
# For cgroups v2 and v1: the hierarchy, the files of the limit and the usage, and the page cache's field in memory.stat.
_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "{}_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"),
)


def get_cpu_count() -> int:
    """Return the count that CPU affinity, a container's quota and a SLURM allocation permit."""
    cpu_count = joblib.cpu_count()
    return min(cpu_count, int(os.environ.get("SLURM_CPUS_PER_TASK", cpu_count)))


def has_native_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def gpu_has_native_bf16() -> bool:
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def get_gpu_memory() -> int:
    """Return the current CUDA device's total memory, in bytes."""
    return torch.cuda.get_device_properties().total_memory


def get_free_memory() -> int:
    """Return the free memory in bytes, within the limits of a container, a SLURM job and `ulimit`."""
    return min([psutil.virtual_memory().available, *_get_free_cgroup_memory(), *_get_free_rlimit_memory()])


def _get_free_rlimit_memory() -> Iterator[int]:
    """For `ulimit -v` and `ulimit -d`, if set: the limit, less this process's usage."""
    for limit_id, usage_field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        if (limit := resource.getrlimit(limit_id)[0]) != resource.RLIM_INFINITY:
            yield max(limit - getattr(psutil.Process().memory_info(), usage_field, 0), 0)


def _get_free_cgroup_memory() -> Iterator[int]:
    """For each enclosing cgroup with a limit: that limit, less the usage that cannot be reclaimed."""
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else []:
        cgroup = Path(line.split(":", 2)[2].lstrip("/"))
        groups = cgroup, *cgroup.parents
        for group, (hierarchy, limit_file, usage_file, cache_field) in product(groups, _CGROUP_FILES):
            directory = _CGROUP_ROOT / hierarchy / group
            if (directory / limit_file).exists() and (limit := (directory / limit_file).read_text().strip()).isdigit():
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                cache = sum(int(statistics[cache_field.format(state)]) for state in ("active", "inactive"))
                yield max(int(limit) - int((directory / usage_file).read_text()) + cache, 0)


def get_free_shared_memory() -> int:
    return shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.exists() else get_free_memory()


def retain_freed_memory() -> None:
    """Stop glibc from returning a rollout's activations to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_MMAP_THRESHOLD, 1 << 25)


def describe_hardware() -> dict[str, object]:
    return {
        "cpu": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
        "cores": get_cpu_count(),
        "native_bf16": has_native_bf16(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "system": platform.system(),
    }
