"""Stored configs, completed with the keys that were added after they were written."""

from collections.abc import Mapping
from typing import Any

# What reports tested before contrasts were config keys.
_CONTROLS = {"none": "ff", "fam": "none", "vam": "uniform", "dam": "vam", "branch": "none", "mask": "none"}
_CONTRASTS = "dam:ff", "mask:branch", "lstm:mlp", "conv1d_lstm:lstm", "conv1d_lstm:mlp"


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Append the missing keys. A config that Hydra has composed from the schema has none."""
    migrated = {"init_from": None, "callbacks": {}, "contrasts": list(_CONTRASTS), **config}
    for name, values in _get_added_keys(config).items():
        section = config.get(name, {})
        migrated[name] = {**section, **{key: value for key, value in values.items() if key not in section}}
    return migrated


def _get_added_keys(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return, by section, the values that reproduce the behavior from before each key existed."""
    env = config.get("env", {})
    algo = config.get("algo", {})
    attention = config.get("attention", {})
    is_built_in = str(attention.get("_target_") or "attnrl.").startswith("attnrl.")
    return {
        "env": {
            "image_layout": None,
            "fire_on_reset": env.get("backend") == "ale",
            "screen_height": 210 if env.get("crop_top") or env.get("crop_bottom") else None,
            "observation_keys": None,
            "action_masks": False,
            "wrappers": [],
            "native_vector": False,
            "mode": None,
            "difficulty": None,
        },
        "model": {
            "memory_options": {},
            "layer_norm": False,
            "freeze_encoder": False,
            "memory_steps": 16,
            "memory_heads": 4,
            "parameter_count": None,
        },
        "attention": {
            "weight_floor": 0.0,
            "pooling_width": 1,
            "rescale_regions": False,
            "control": _CONTROLS.get(attention.get("name")),
            "equalize": False,
            "heads": 1 if is_built_in else None,  # a user's constructor may have its own default for this name
        },
        "algo": {
            "_target_": None,
            "asynchronous": algo.get("name") in ("a3c", "dqn"),
            "staleness_correction": False,
            "attention_entropy_weight": 0.0,
            **({"sequence_length": algo.get("rollout_steps")} if "minibatches" in algo else {}),
            **({"advantage_epsilon": 1e-8} if "clip_range" in algo else {}),
        },
        "eval": {"every_steps": None},
        "optimizer": {
            "_target_": None,
            "schedule": "linear",
            "warmup_steps": 0,
            "muon_scale": 2.0 if algo.get("name") in ("a2c", "a3c") else 0.6,  # unused, and as a new run has it
            "muon_momentum": 0.5,
        },
    }
