"""What a program needs besides the ONNX graph: how to build its inputs, and how to convert its outputs to actions."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from attnrl.envs import EnvSpec
from attnrl.envs.actions import get_action_scaling
from attnrl.inference.agent import TrainedAgent


def create_metadata(agent: TrainedAgent) -> dict[str, Any]:
    """Return plain JSON values. The arguments of the env and its wrappers are omitted, as they may be local paths."""
    spec = agent.spec
    env = agent.config.env
    return {
        "observation": {
            "frame_shape": spec.frame_shape,
            "frame_stack": spec.frame_stack,
            "dtype": spec.dtype.name,
            "is_resized": spec.is_image and not spec.is_grid,
            "vector_entries": [{"key": key, "size": size} for key, size in spec.vector_entries],
        },
        "actions": spec.action_names,
        "action_space": _describe_action_space(spec),
        "logits": "q_values" if agent.network.outputs_q_values else "policy",
        "env": asdict(env) | {"options": None, "wrappers": [wrapper["_target_"] for wrapper in env.wrappers]},
        "env_steps": agent.env_steps,
    }


def _describe_action_space(spec: EnvSpec) -> dict[str, Any]:
    """An action in the env's units is `offset` plus an index, or `offset` plus `scale` times a sample, clipped."""
    description = {"kind": spec.action_kind, "shape": getattr(spec.action_space, "shape", ())}
    if spec.action_kind != "continuous":
        choice_counts = spec.choice_counts or (spec.action_count,)
        offset = np.broadcast_to(np.ravel(getattr(spec.action_space, "start", 0)), len(choice_counts))
        return description | {"choice_counts": choice_counts, "offset": offset.tolist()}
    offset, scale = get_action_scaling(spec.action_bounds)
    # JSON has no infinity.
    low, high = (
        [bound if math.isfinite(bound) else None for bound in bounds]
        for bounds in zip(*spec.action_bounds, strict=True)
    )
    return description | {"offset": offset.tolist(), "scale": scale.tolist(), "low": low, "high": high}
