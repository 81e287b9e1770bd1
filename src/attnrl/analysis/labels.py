"""The shortest labels that distinguish a set of variants."""

from collections import defaultdict
from collections.abc import Sequence

from attnrl.analysis.settings import Settings, get_architecture_key, get_default_value, get_differing_keys

_GROUP_KEYS = "algo.name", "optimizer.name", "model.name", "attention.name"

type _Values = tuple[str | None, ...]


def create_labels(variants: Sequence[Settings]) -> list[str]:
    """Return labels such as `dam`, `ppo dam` or `dam lr=0.0003`. Default values are omitted."""
    all_overrides = [_drop_default_values(settings) for settings in variants]
    # `model.parameter_count` replaces the widths, so it precedes them.
    differing_keys = sorted(get_differing_keys(variants), key=lambda key: key != "model.parameter_count")
    has_default_optimizers = {settings["optimizer.name"] for settings in variants} == {"adam", "muon"}
    if has_default_optimizers and not _find_ambiguous_values(variants, "optimizer.name", ["algo.name"]):
        differing_keys.remove("optimizer.name")  # like the learning rate, it follows from the algorithm
    shown_keys: dict[str, set[_Values]] = {}  # each with the options of its parent groups under which it varies
    for key in differing_keys:
        if _find_ambiguous_values(all_overrides, key, [*_get_parent_keys(key), *shown_keys]):
            shown_keys[key] = _find_ambiguous_values(all_overrides, key, _get_parent_keys(key))
    suffixes = [key.rpartition(".")[2] for key in shown_keys]
    short_keys = {
        key: suffix if suffixes.count(suffix) == 1 else key for key, suffix in zip(shown_keys, suffixes, strict=True)
    }

    labels = []
    for settings, overrides in zip(variants, all_overrides, strict=True):
        parts = [settings[key] for key in _GROUP_KEYS if key in differing_keys or key == get_architecture_key(settings)]
        for key, parent_options in shown_keys.items():
            if key in overrides and tuple(map(settings.get, _get_parent_keys(key))) in parent_options:
                parts.append(f"{short_keys[key]}={settings[key]}")
        labels.append(" ".join(parts))
    return labels


def _drop_default_values(settings: Settings) -> Settings:
    return {
        key: value for key, value in settings.items() if key in _GROUP_KEYS or value != get_default_value(settings, key)
    }


def _get_parent_keys(key: str) -> list[str]:
    """Return the name keys of the groups whose options set `key`. An algorithm's option also sets the optimizer."""
    section = key.partition(".")[0]
    sections = ["algo", "optimizer"] if section == "optimizer" else [section]
    return [group_key for group_key in _GROUP_KEYS if group_key.removesuffix(".name") in sections]


def _find_ambiguous_values(variants: Sequence[Settings], key: str, given_keys: Sequence[str]) -> set[_Values]:
    """Return the combinations of the values of `given_keys` under which `key` still varies."""
    key_values = defaultdict(set)
    for settings in variants:
        key_values[tuple(map(settings.get, given_keys))].add(settings.get(key))
    return {given_values for given_values, values in key_values.items() if len(values) > 1}
