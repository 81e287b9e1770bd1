"""Checkpoints of earlier formats, converted to the current one."""

from typing import Any

CHECKPOINT_FORMAT = 2

_FORMAT_1_MODULE_NAMES = {"normaliser": "normalizer", "memory": "core"}


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Convert `checkpoint` in place if it has an earlier format, and return it."""
    if checkpoint.get("format") == 1:
        checkpoint["format"] = 2
        checkpoint["network"] = _rename_modules(checkpoint["network"])
        if training := checkpoint.get("training"):  # a snapshot has none
            checkpoint["metrics"] = checkpoint.pop("records")
            checkpoint["callbacks"] = {}
            moments = training["optimizer"]["moments"]
            moments |= {name: _rename_modules(tensors) for name, tensors in moments.items()}
            if "target" in training:
                training["target"] = _rename_modules(training["target"])
    return checkpoint


def _rename_modules(tensors: dict[str, Any]) -> dict[str, Any]:
    renamed = {}
    for name, tensor in tensors.items():
        module_name, _, path = name.partition(".")
        renamed[f"{_FORMAT_1_MODULE_NAMES.get(module_name, module_name)}.{path}"] = tensor
    return renamed
