"""Which settings define an experiment, and the run directory's name, which is derived from them."""

import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Any

# These do not affect the weights at a given step, so they may differ on resume.
NON_IDENTITY_KEYS = (
    "study",
    "total_steps",
    "logger",
    "trainer",
    "checkpoint",
    "callbacks",
    "hydra",
    "contrasts",
    "attention.control",
    "eval.every_steps",
)

_MAX_NAME_BYTES = 150  # file systems allow 255


def defines_experiment(key: str) -> bool:
    return key not in NON_IDENTITY_KEYS and re.split(r"[./@]", key)[0] not in NON_IDENTITY_KEYS


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat_settings: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat_settings |= flatten_settings(value, f"{prefix}{key}.")
        else:
            flat_settings[f"{prefix}{key}"] = value
    return flat_settings


def get_experiment_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten_settings(settings).items() if defines_experiment(key)}


def get_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the experiment's keys whose values differ, each with its old and new value."""
    old, new = get_experiment_values(old), get_experiment_values(new)
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def inherit_stored_values(
    settings: Mapping[str, Any], stored: Mapping[str, Any], explicit_keys: Collection[str], prefix: str = ""
) -> dict[str, Any]:
    """Return `settings` with the `stored` value of every key of the experiment that is not in `explicit_keys`.

    A section for which the command selects another option than the stored one, such as another `algo`, is unchanged.
    """
    merged = dict(settings)
    if prefix.count(".") == 1 and settings.get("name") not in (stored.get("name"), "auto"):
        return merged
    if "env.id" in explicit_keys:  # a full id, such as ALE/Pong-v5, implies it
        explicit_keys = {*explicit_keys, "env.sticky_actions"}
    for name, value in stored.items():
        key = f"{prefix}{name}"
        # The stored attention replaces `auto`, and so its control does too.
        is_inherited = defines_experiment(key) or (key == "attention.control" and settings.get("name") == "auto")
        if not is_inherited or (key in explicit_keys and settings.get(name) != "auto"):
            continue
        if isinstance(value, Mapping):
            merged[name] = inherit_stored_values(settings.get(name) or {}, value, explicit_keys, f"{key}.")
        elif not any(explicit_key.startswith(f"{key}.") for explicit_key in explicit_keys):  # an element of a list
            merged[name] = value
    return merged


def get_run_name(choices: Mapping[str, Any], seed: int) -> str:
    """Return a name that does not depend on the order of `choices`, and ends with `seed`."""
    keys = sorted(key for key in choices if defines_experiment(key) and key != "seed")
    return to_directory_name("".join(f"{key}={choices[key]}," for key in keys)) + f"seed={seed}"


def to_directory_name(text: str) -> str:
    """Return `text` as one path component. If characters are replaced or truncated, a digest keeps it unique."""
    sanitized = re.sub(r"[^\w .,=+@~()-]|^\.", "_", text)
    sanitized = sanitized.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    if sanitized == text:
        return text
    suffix = "," if text.endswith(",") else ""
    return f"{sanitized.rstrip(',')}~{hashlib.sha256(text.encode()).hexdigest()[:6]}{suffix}"
