"""Which pairs of variants a report tests. They follow from the configs alone, never from the scores."""

import logging
from collections.abc import Collection, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from attnrl.analysis.runs import Run
from attnrl.analysis.settings import EQUALIZED_SUFFIX, get_architecture_key, get_differing_keys, list_group_options
from attnrl.analysis.study import Study, Suite
from attnrl.errors import UserError, format_suggestion

log = logging.getLogger(__name__)


class Contrast(NamedTuple):
    """A comparison of two variants."""

    treatment: str
    control: str


def select_contrasts(suite: Suite, baseline: str | None, listed: Sequence[str] = ()) -> list[Contrast]:
    """Return the declared controls, the listed contrasts, and what connects the remaining variants.

    Args:
        baseline: If `suite` has this variant, the contrasts are every other variant against it instead.
        listed: TREATMENT:CONTROL pairs in addition to the runs' `contrasts`.
    """
    if baseline in suite.variants:
        return [Contrast(variant, baseline) for variant in suite.variants if variant != baseline]
    contrasts = []
    declared_pairs = dict.fromkeys((run.architecture, run.control) for run in suite.runs if run.control)
    for treatment_name, control_name in declared_pairs:
        contrasts += _match_names(suite, treatment_name, control_name)
    equalized_contrasts = [
        Contrast(treatment.variant, control.variant)
        for treatment, control in permutations(suite.representatives, 2)
        if control.architecture == treatment.architecture + EQUALIZED_SUFFIX
        and not _get_differences(treatment, control)
    ]
    contrasts += equalized_contrasts + match_contrasts(suite, get_listed_contrasts(suite.runs, listed))
    equalized_controls = {contrast.control for contrast in equalized_contrasts}
    _connect_variants([run for run in suite.representatives if run.variant not in equalized_controls], contrasts)
    return drop_repeated_contrasts(contrasts)


def get_listed_contrasts(runs: Sequence[Run], listed: Sequence[str]) -> list[str]:
    """Return the `contrasts` of all `runs`, and `listed`."""
    return list(dict.fromkeys([*(text for run in runs for text in run.config["contrasts"]), *listed]))


def match_contrasts(suite: Suite, texts: Sequence[str]) -> list[Contrast]:
    """Return the contrasts of `suite` that the TREATMENT:CONTROL pairs in `texts` name."""
    return [contrast for text in texts for names in _split_names(text) for contrast in _match_names(suite, *names)]


def drop_repeated_contrasts(contrasts: Sequence[Contrast]) -> list[Contrast]:
    """A contrast and its reverse are one two-sided test, which gets the direction of the later one."""
    return list({frozenset(contrast): contrast for contrast in contrasts}.values())


def validate_contrasts(study: Study, texts: Sequence[str]) -> None:
    """Raise a `UserError` if one of `texts` names no pair of variants of `study`."""
    for text in texts:
        if reason := _describe_mismatch(study, text):
            raise UserError(reason)


def validate_listed_contrasts(study: Study, texts: Sequence[str], is_strict: bool = False) -> None:
    """Warn of each of `texts` that has an unknown name or, if `is_strict`, raise a `UserError`.

    A study may be a part of an experiment, so the name of a built-in option is known even if no run has it.
    """
    known_names = _get_names(study)
    for name in [*list_group_options("attention"), *list_group_options("model")]:
        if not name.endswith("_equalized"):  # the label of the option self_equalized is "self equalized"
            known_names += [name, name + EQUALIZED_SUFFIX]
    for text in texts:
        if not _has_known_names(text, known_names):
            if is_strict:
                raise UserError(_describe_mismatch(study, text))
            log.warning(_describe_mismatch(study, text))


def _describe_mismatch(study: Study, text: str) -> str:
    """Return why `text` names no pair of variants, or an empty string if it does."""
    if any(match_contrasts(suite, [text]) for suite in study.suites):
        return ""
    known_names = _get_names(study)
    if not (names := next(_split_names(text), None)):
        reason = "is not of the form TREATMENT:CONTROL."
    elif _has_known_names(text, known_names):
        reason = "names no two variants of one protocol that have the same other settings."
    else:
        name = next(name for name in names if name not in known_names)
        reason = f"names the unknown variant {name!r}.{format_suggestion(name, known_names)}"
    return f"The contrast {text!r} {reason} The variants are: {study.format_variants()}."


def _get_names(study: Study) -> list[str]:
    return list(dict.fromkeys(name for run in study.runs for name in (run.variant, run.architecture)))


def _has_known_names(text: str, known_names: Collection[str]) -> bool:
    return any(all(name in known_names for name in names) for names in _split_names(text))


def _split_names(text: str) -> Iterator[tuple[str, str]]:
    """Yield the two names for each colon in `text`, since a label may contain one too."""
    for index, character in enumerate(text):
        if character == ":":
            yield text[:index].strip(), text[index + 1 :].strip()


def _match_names(suite: Suite, treatment_name: str, control_name: str) -> list[Contrast]:
    """A name is a variant's label, or an architecture.

    Two architectures name the pairs that agree outside the architecture's section, and differ least within it.
    """
    if treatment_name == control_name:
        return []
    difference_counts = {}
    for treatment, control in permutations(suite.representatives, 2):
        is_named = (treatment.architecture, control.architecture) == (treatment_name, control_name)
        if is_named and _agree_outside_section(treatment, control):
            difference_counts[Contrast(treatment.variant, control.variant)] = len(_get_differences(treatment, control))
    contrasts = [contrast for contrast, count in difference_counts.items() if count == min(difference_counts.values())]
    if treatment_name in suite.variants and control_name in suite.variants:
        contrasts.append(Contrast(treatment_name, control_name))
    return contrasts


def _connect_variants(representatives: Sequence[Run], contrasts: list[Contrast]) -> None:
    """Append a contrast with the first comparable variant, for each one that no path of `contrasts` connects to it."""
    for index, treatment in enumerate(representatives[1:], 1):
        # A control with another algorithm or other hyperparameters would confound the architecture's effect.
        core_keys = {f"{_get_section_prefix(treatment)}memory"}
        controls = [run.variant for run in representatives[:index] if _get_differences(treatment, run) <= core_keys]
        connected_variants = _get_connected_variants(treatment.variant, contrasts)
        if controls and controls[0] not in connected_variants:
            contrasts.append(Contrast(treatment.variant, controls[0]))
        elif connected_variants == {treatment.variant}:
            similar_runs = (run for run in representatives[:index] if _agree_outside_section(treatment, run))
            contrasts.append(Contrast(treatment.variant, next(similar_runs, representatives[0]).variant))


def _get_connected_variants(variant: str, contrasts: list[Contrast]) -> set[str]:
    """Return the connected component of `variant` in the graph whose edges are `contrasts`."""
    edges = list(map(set, contrasts))
    component = {variant}
    for _ in edges:
        component = component.union(*(edge for edge in edges if edge & component))
    return component


def _get_section_prefix(run: Run) -> str:
    return get_architecture_key(run.settings).removesuffix("name")


def _agree_outside_section(treatment: Run, control: Run) -> bool:
    return all(key.startswith(_get_section_prefix(treatment)) for key in _get_differences(treatment, control))


def _get_differences(treatment: Run, control: Run) -> set[str]:
    """Return the keys that differ, except for the architecture and for its keys that only one of the two reads."""
    prefix = _get_section_prefix(treatment)
    unshared_keys = treatment.variant_settings.keys() ^ control.variant_settings.keys()
    ignored_keys = {f"{prefix}name", f"{prefix}_target_", *(key for key in unshared_keys if key.startswith(prefix))}
    return set(get_differing_keys([treatment.variant_settings, control.variant_settings])) - ignored_keys
