"""How much memory a run needs, and how many runs fit on this host."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from attnrl.config.algorithm import MemoryDemand
from attnrl.config.identity import flatten_settings
from attnrl.config.schema import Config
from attnrl.config.topology import get_process_count, get_worker_env_count, is_on_gpu
from attnrl.errors import UserError
from attnrl.networks import Network
from attnrl.runtime import hardware

_WORKER_BYTES = 150e6  # beyond the libraries, which workers share
_WEIGHT_COPY_COUNT = 6  # the shared weights and Adam's two moments; a worker's replica and its two gradients
_JOB_PROCESS_BYTES = 1e9  # the libraries of a job's own process and of its fork server
_GPU_JOB_BYTES = 2e9  # on the device: the CUDA context, the graphs and the activations


@dataclass(frozen=True)
class MemoryUsage:
    """An estimate for one run."""

    cfg: Config
    network: Network
    demands: list[MemoryDemand]

    @property
    def total_bytes(self) -> float:
        return sum(demand.byte_count for demand in self.demands)

    @property
    def job_bytes(self) -> float:
        """With the libraries of the job's own process."""
        return _JOB_PROCESS_BYTES + self.total_bytes

    @property
    def shared_bytes(self) -> float:
        return sum(demand.byte_count for demand in self.demands if demand.is_shared)

    def validate_free_memory(self) -> None:
        """Raise a `UserError` if one such run does not fit on this host."""
        if self.total_bytes > (free_bytes := hardware.get_free_memory()):
            raise UserError(
                f"{_get_largest_cause(self.demands)} needs {self.total_bytes / 1e9:,.1f} GB of memory, "
                f"and {free_bytes / 1e9:.1f} GB is free. Decrease it."
            )
        if get_process_count(self.cfg) and self.shared_bytes > (free_bytes := hardware.get_free_shared_memory()):
            cause = _get_largest_cause(demand for demand in self.demands if demand.is_shared)
            raise UserError(
                f"The workers need {self.shared_bytes / 1e6:,.0f} MB of shared memory, "
                f"and /dev/shm has {free_bytes / 1e6:,.0f} MB free. Increase its size (Docker: --shm-size), "
                f"decrease {cause}, or set algo.workers=0."
            )

    def get_max_run_count(self) -> int:
        """Return how many such runs fit at once, each in its own process."""
        counts = [hardware.get_free_memory() / self.job_bytes]
        if get_process_count(self.cfg):
            counts.append(hardware.get_free_shared_memory() / self.shared_bytes)
        if is_on_gpu(self.cfg):
            counts.append(hardware.get_gpu_memory() / _GPU_JOB_BYTES)
        return max(int(min(counts)), 1)


@contextmanager
def limit_parameter_memory(cfg: Config) -> Iterator[None]:
    """Raise a `UserError` as soon as the layers built in the block exceed the free memory, before they are filled."""
    free_bytes = hardware.get_free_memory()
    required_bytes = 0
    cause = _describe_largest_layer(cfg)
    message = f"{cause} needs more memory than the {free_bytes / 1e9:.1f} GB that is free. Decrease it."

    def count_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal required_bytes
        required_bytes += _WEIGHT_COPY_COUNT * parameter.nbytes
        if required_bytes > free_bytes:
            raise UserError(message)

    try:
        with register_module_parameter_registration_hook(count_parameter):
            yield
    except RuntimeError as error:
        if "can't allocate memory" not in str(error):
            raise
        raise UserError(message) from None


def estimate_memory_usage(cfg: Config, network: Network) -> MemoryUsage:
    algo = cfg.algo
    process_count = max(get_process_count(cfg), 1)
    copies_bytes = _WEIGHT_COPY_COUNT / 2 * sum(parameter.nbytes for parameter in network.parameters())
    rollout_bytes = get_worker_env_count(cfg) * algo.rollout_steps * network.estimate_activation_bytes()
    rollout_keys = f"algo.envs_per_worker={algo.envs_per_worker} with algo.rollout_steps={algo.rollout_steps}"
    if process_count > 1:
        rollout_keys = f"algo.workers={algo.workers} with {rollout_keys}"
    demands = [
        MemoryDemand(rollout_keys, process_count * (_WORKER_BYTES + rollout_bytes), is_shared=False),
        MemoryDemand(_describe_largest_layer(cfg), process_count * copies_bytes, is_shared=False),
        MemoryDemand(_describe_largest_layer(cfg), copies_bytes, is_shared=True),
    ]
    return MemoryUsage(cfg, network, demands + algo.estimate_memory_demands(cfg, network))


def _get_largest_cause(demands: Iterable[MemoryDemand]) -> str:
    return max(demands, key=lambda demand: demand.byte_count).cause


def _describe_largest_layer(cfg: Config) -> str:
    """Return the key of the network that has the largest size, as KEY=VALUE."""
    values = flatten_settings({"model": vars(cfg.model), "attention": vars(cfg.attention)}) | {
        "env.frame_size": cfg.env.frame_size
    }
    key = max(values, key=lambda key: _get_max_integer(values[key]))
    return f"{key}={values[key]}"


def _get_max_integer(value: object) -> int:
    if isinstance(value, list):
        return max(map(_get_max_integer, value), default=0)
    return value if isinstance(value, int) else 0
