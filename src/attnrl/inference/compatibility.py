"""Whether a network that was trained in one environment can act in another."""

from typing import Any

from attnrl.envs import EnvSpec


def describe_incompatibilities(trained: EnvSpec, requested: EnvSpec) -> list[str]:
    """Return one phrase for each property of the network's input or output in which the specs differ."""
    expected, actual = _get_properties(trained), _get_properties(requested)
    return [f"{name} {actual[name]} instead of {expected[name]}" for name in expected if actual[name] != expected[name]]


def _get_properties(spec: EnvSpec) -> dict[str, Any]:
    """Equal sizes are not enough: an entry or an action under another name has another meaning."""
    return {
        "observations": f"{spec.dtype} {spec.frame_stack} × {list(spec.frame_shape)}",
        "vector entries": _format_list(f"{key}: {size}" for key, size in spec.vector_entries),
        "visible screen rows": "{:.1%} to {:.1%}".format(*spec.visible_rows),
        "action mask": "present" if spec.has_action_mask else "absent",
        "actions": _describe_actions(spec),
    }


def _describe_actions(spec: EnvSpec) -> str:
    details = spec.choice_counts or [f"{low:g} to {high:g}" for low, high in spec.action_bounds]
    names = [f"{name}: {detail}" for name, detail in zip(spec.action_names, details, strict=False)]
    return f"{spec.action_kind} {_format_list(names or spec.action_names)}"


def _format_list(items: Any) -> str:
    return f"[{', '.join(items)}]"
