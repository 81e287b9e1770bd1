"""One schema serves all attentions, and each class reads only some of its keys."""

from collections.abc import Mapping

_SCORE_KEYS = ("score_width", "weight_floor")
_POOLING_KEYS = ("pooling_width", "rescale_regions", "position_code", "layer_norm")
# The `attention.*` keys that each built-in class reads.
ATTENTION_KEYS = {
    "attnrl.networks.NoAttention": (),
    "attnrl.networks.UniformAttention": _POOLING_KEYS,
    "attnrl.networks.RegionAttention": ("heads", *_SCORE_KEYS, *_POOLING_KEYS),
    "attnrl.networks.ChannelAttention": (*_SCORE_KEYS, "rescale_channels"),
    "attnrl.networks.DoubleAttention": ("heads", *_SCORE_KEYS, "rescale_channels", *_POOLING_KEYS),
    "attnrl.networks.SelfAttention": ("heads", "score_width", *_POOLING_KEYS),
    "attnrl.networks.QueryAttention": ("heads", *_SCORE_KEYS, *_POOLING_KEYS),
    "attnrl.networks.BranchAttention": ("value_channels", "policy_channels", "squash"),
    "attnrl.networks.MaskAttention": ("value_channels", "policy_channels"),
}
_CLASS_SPECIFIC_KEYS = {key for keys in ATTENTION_KEYS.values() for key in keys}


def get_unused_keys(target: str | None) -> set[str]:
    """Return the keys that cannot affect a run with the attention class `target`. A user's class may read any."""
    used_keys = ATTENTION_KEYS.get(target or "", _CLASS_SPECIFIC_KEYS)
    return {f"attention.{key}" for key in _CLASS_SPECIFIC_KEYS.difference(used_keys)}


def drop_unused_keys[Value](flat_settings: Mapping[str, Value]) -> dict[str, Value]:
    unused_keys = get_unused_keys(str(flat_settings["attention._target_"]))
    return {key: value for key, value in flat_settings.items() if key not in unused_keys}


def is_class_specific(key: str) -> bool:
    return key.startswith("attention.") and key.removeprefix("attention.") in _CLASS_SPECIFIC_KEYS
