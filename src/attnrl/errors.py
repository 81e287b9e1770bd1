"""Errors that are shown as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """An error that the user can fix. The message names the cause and the fix."""


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return ' Did you mean X?' for the closest of `known_names`, or '' if none is similar."""
    by_lower_case = {known_name.lower(): known_name for known_name in known_names}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]}?" if matches else ""
