"""Validation of a resolved config, before its run starts."""

from collections.abc import Iterator
from pathlib import Path

import torch

from attnrl.algorithms.common.optimizer import validate_optimizer
from attnrl.config.schema import Config
from attnrl.envs.probe import probe_env
from attnrl.errors import UserError
from attnrl.loggers.wandb_settings import validate_logger_config
from attnrl.networks import Network
from attnrl.networks.build import build_network
from attnrl.networks.layers import has_batch_norm
from attnrl.training.memory_usage import MemoryUsage, estimate_memory_usage, limit_parameter_memory
from attnrl.training.warm_start import load_initial_weights

_LOGGER_NAMES = "wandb", "tensorboard", "none"


def validate_config(cfg: Config, on_this_host: bool = True, is_new_run: bool = True) -> MemoryUsage:
    """Raise a `UserError` if the resolved `cfg` cannot train, and return the memory that it needs."""
    spec = probe_env(cfg.env).spec
    with limit_parameter_memory(cfg):
        network = build_network(cfg, spec)
    if on_this_host and cfg.trainer.device == "gpu" and cfg.algo.supports_gpu and not torch.cuda.is_available():
        raise UserError("trainer=gpu needs a CUDA GPU, and PyTorch finds none. Use trainer=cpu.")
    validate_logger_config(cfg.logger)
    _validate_lightning_objects(cfg)
    if cfg.init_from and is_new_run:
        load_initial_weights(network, cfg)
    return validate_hyperparameters(cfg, network, on_this_host)


def validate_hyperparameters(cfg: Config, network: Network, on_this_host: bool) -> MemoryUsage:
    """The checks of `validate_config` that read `cfg.algo` or `cfg.optimizer`, for an existing `network`."""
    _validate_algorithm(cfg, network)
    validate_optimizer(cfg.optimizer)
    memory_usage = estimate_memory_usage(cfg, network)
    if on_this_host:
        memory_usage.validate_free_memory()
    return memory_usage


def get_config_warnings(cfg: Config) -> Iterator[str]:
    """Yield a message for each valid setting that is rarely intended."""
    yield from cfg.algo.get_warnings(cfg)
    if entries := probe_env(cfg.env).spec.unusable_entries:
        yield f"The agent does not observe {', '.join(entries)} of {cfg.env.id}: only numbers and images are used."
    if cfg.env.backend != "ale" and (cfg.env.id.startswith("ALE/") or "NoFrameskip" in cfg.env.id):
        yield f"{cfg.env.id} runs without the Atari protocol under env={cfg.env.name}. For that, use env=atari."


def _validate_algorithm(cfg: Config, network: Network) -> None:
    algo = cfg.algo
    if cfg.trainer.device == "gpu" and not algo.supports_gpu:
        raise UserError(
            f"algo={algo.name} supports only CPU workers. For trainer=gpu use an algorithm such as algo=a2c."
        )
    if algo.learns_q_values and (kind := network.normalizer.spec.action_kind) != "discrete":
        raise UserError(
            f"algo={algo.name} needs Discrete actions, and those of env.id={cfg.env.id} are {kind.replace('_', '-')}. "
            "Use algo=ppo, a2c or a3c."
        )
    if has_batch_norm(network) and not algo.supports_batch_norm:
        raise UserError(
            f"model.batch_norm does not work with algo={algo.name}: the policy that acts would differ from the one "
            "that learns. Use algo=dqn, or no batch norm."
        )
    algo.validate_config(cfg, network)


def _validate_lightning_objects(cfg: Config) -> None:
    """Lightning is slow to import, so it is imported only if `cfg` names one of its objects."""
    if cfg.callbacks or cfg.trainer.max_time is not None:
        from attnrl.training.callbacks.configured import ConfiguredCallbacks

        ConfiguredCallbacks(cfg)
    if cfg.logger._target_:
        from attnrl.loggers.session import get_user_logger_class

        get_user_logger_class(cfg.logger, Path())
    elif cfg.logger.name not in _LOGGER_NAMES:
        raise UserError(
            f"logger.name={cfg.logger.name} is unknown. Choose {', '.join(_LOGGER_NAMES)}, or set logger._target_."
        )
    elif cfg.logger.options:
        raise UserError("logger.options is for the class that logger._target_ names. Set that too.")
