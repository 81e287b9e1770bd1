"""From the user's settings to the config that runs, with every `auto` and None resolved."""

import math
from importlib.resources import files
from typing import Any

import torch
import yaml

from attnrl.config.parsing import parse_config
from attnrl.config.schema import DEFAULT_FRAME_SIZE, Config, EnvConfig
from attnrl.envs import EnvSpec
from attnrl.envs.atari_ids import find_atari_id, parse_atari_id
from attnrl.envs.probe import estimate_return_scale, probe_env
from attnrl.errors import UserError
from attnrl.networks.size import resolve_parameter_count
from attnrl.runtime import hardware

_ATARI_ONLY_KEYS = (
    "sticky_actions",
    "noop_max",
    "fire_on_reset",
    "frame_skip",
    "max_frames",
    "full_action_space",
    "mode",
    "difficulty",
    "crop_top",
    "crop_bottom",
    "screen_height",
)


def resolve_config(settings: dict[str, Any], core_count: int | None = None) -> Config:
    """`core_count` is the number of CPU cores that are allotted to this run; by default all."""
    cfg = parse_config(settings)
    spec = resolve_env(cfg.env)
    if cfg.model.name == "auto":
        _apply_group_option(cfg.model, "model", _get_default_model(spec))
    if cfg.attention.name == "auto":
        _apply_group_option(cfg.attention, "attention", "dam" if spec.is_image else "none")
    if not spec.is_image and cfg.attention.name == "ff":  # on vectors the model alone selects the recurrent core
        cfg.attention.name = "none"
        cfg.attention.memory = True
    if cfg.optimizer.name == "auto":
        is_atari_actor_critic = cfg.env.backend == "ale" and not cfg.algo.learns_q_values
        cfg.optimizer.name = "muon" if is_atari_actor_critic and not cfg.optimizer._target_ else "adam"
    if cfg.algo.reward_scale is None:
        cfg.algo.reward_scale = _estimate_reward_scale(cfg)
    cfg.algo.resolve_defaults(cfg, spec)
    resolve_parameter_count(cfg, spec)

    # The hardware is resolved last, so that no hyperparameter can depend on it.
    cfg.trainer.cores = cfg.trainer.cores or core_count or hardware.get_cpu_count()
    if cfg.trainer.device == "auto":
        cfg.trainer.device = "gpu" if cfg.algo.supports_gpu and torch.cuda.is_available() else "cpu"
    if cfg.precision == "auto":
        has_bf16 = hardware.gpu_has_native_bf16() if cfg.trainer.device == "gpu" else hardware.has_native_bf16()
        cfg.precision = "bf16" if has_bf16 and spec.is_image else "fp32"
    return cfg


def resolve_env(env: EnvConfig) -> EnvSpec:
    """Resolve `env` in place, and return the spec of its environment."""
    if env.backend == "ale":
        _resolve_atari_env(env)
    else:
        for key in _ATARI_ONLY_KEYS:
            if getattr(env, key) != getattr(EnvConfig, key):
                raise UserError(f"env.{key} is for Atari only. Omit it, or use env=atari.")
    spec = probe_env(env).spec
    env.frame_stack = spec.frame_stack
    env.image_layout = spec.image_layout
    env.observation_keys = list(spec.observation_keys) if spec.observation_keys else None
    env.action_masks = spec.has_action_mask
    if not spec.is_grid:
        env.frame_size = spec.frame_shape[1] if spec.is_image else env.frame_size or DEFAULT_FRAME_SIZE
    return spec


def read_group_option(group: str, option: str) -> dict[str, Any]:
    return yaml.safe_load((files("attnrl.conf") / group / f"{option}.yaml").read_bytes())


def _get_default_model(spec: EnvSpec) -> str:
    if spec.is_grid:
        return "grid"
    return "nature" if spec.is_image else "mlp"


def _resolve_atari_env(env: EnvConfig) -> None:
    env.frame_size = env.frame_size or DEFAULT_FRAME_SIZE
    atari_id = parse_atari_id(env.id)
    if (label_id := find_atari_id(env.name)) and label_id.rom != atari_id.rom:
        raise UserError(f"env.name={env.name} is only a label, and the game is {atari_id.rom}. Set env.id={env.name}.")
    env.id = atari_id.rom
    if env.sticky_actions is None:
        env.sticky_actions = atari_id.sticky_actions
    for key in ("image_layout", "observation_keys", "action_masks"):
        if getattr(env, key) not in ("auto", None, False) and not env.wrappers:  # a wrapper may change the spaces
            raise UserError(f"env.{key} is for Gymnasium environments. Omit it, or use env=gym.")
    if env.options:
        raise UserError("env.options is for Gymnasium environments. On Atari, set keys such as env.sticky_actions.")


def _estimate_reward_scale(cfg: Config) -> float:
    """Return a power of ten. With returns in the hundreds, the value loss would dominate the policy loss."""
    return_scale = 1 if cfg.algo.clip_rewards else estimate_return_scale(cfg.env, cfg.algo.gamma)
    return 10.0 ** -round(math.log10(return_scale)) if 1 < return_scale < math.inf else 1.0


def _apply_group_option(section: Any, group: str, option: str) -> None:
    """Set each key of `section` that is None to its value in the group's `option`."""
    for key, value in read_group_option(group, option).items():
        if key == "name" or getattr(section, key) is None:
            setattr(section, key, value)
