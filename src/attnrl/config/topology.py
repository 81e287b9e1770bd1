"""How `algo.workers` and `algo.envs_per_worker` of a resolved config map to processes, threads and environments.

The number of CPU cores decides the number of threads, and nothing that affects learning.
"""

from attnrl.config.schema import Config

_GPU_JOB_CORE_COUNT = 4


def is_on_gpu(cfg: Config) -> bool:
    return cfg.trainer.device == "gpu"


def get_process_count(cfg: Config) -> int:
    """Return the number of worker processes. With 0, one worker steps all environments in the trainer's process."""
    return (cfg.algo.workers or 0) if cfg.algo.asynchronous and not is_on_gpu(cfg) else 0


def get_total_env_count(cfg: Config) -> int:
    assert cfg.algo.envs_per_worker
    return cfg.algo.envs_per_worker * ((cfg.algo.workers or 1) if cfg.algo.asynchronous else 1)


def get_worker_env_count(cfg: Config) -> int:
    return get_total_env_count(cfg) // (get_process_count(cfg) or 1)


def get_worker_thread_count(cfg: Config) -> int:
    """Return the cores that a worker's environments and network may use. An environment occupies at most one."""
    if not cfg.algo.asynchronous and cfg.algo.workers is not None:
        return max(cfg.algo.workers, 1)
    core_count = (cfg.trainer.cores or 1) // (get_process_count(cfg) or 1)
    return max(min(core_count, get_worker_env_count(cfg)), 1)


def get_min_core_count(cfg: Config) -> int:
    """Return the cores that a run occupies without threads on a CPU, or that justify a process on a GPU."""
    if is_on_gpu(cfg):
        return _GPU_JOB_CORE_COUNT
    return max(get_process_count(cfg), 1)


def has_recurrent_core(cfg: Config) -> bool:
    return cfg.attention.memory and cfg.model.memory != "none"
