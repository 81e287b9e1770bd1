"""How much disk space a complete run takes."""

from typing import NamedTuple

from attnrl.config.schema import Config
from attnrl.networks import Network

_CHECKPOINT_COPY_COUNT = 3  # the weights and Adam's two moments
_LOG_BYTES_PER_ROW = 3e3  # of metrics, with the episodes between two rows and the logger's copy


class DiskUsage(NamedTuple):
    file_bytes: float  # checkpoints and logs
    replay_bytes: float  # before compression


def estimate_disk_usage(cfg: Config, network: Network) -> DiskUsage:
    weight_bytes = sum(parameter.nbytes for parameter in network.parameters())
    # What an algorithm shares between its workers is its replay buffer and its target network.
    demands = cfg.algo.estimate_memory_demands(cfg, network)
    replay_bytes = sum(demand.byte_count for demand in demands if demand.is_shared)
    checkpoint_bytes = (_CHECKPOINT_COPY_COUNT + bool(replay_bytes)) * weight_bytes
    snapshot_count = cfg.total_steps // interval if (interval := cfg.checkpoint.keep_every_steps) else 0
    log_bytes = _LOG_BYTES_PER_ROW * cfg.total_steps / cfg.logger.every_steps
    # A run keeps last.ckpt and previous.ckpt.
    return DiskUsage(2 * checkpoint_bytes + snapshot_count * weight_bytes + log_bytes, replay_bytes)
