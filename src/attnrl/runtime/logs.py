"""The handler of the `attnrl` logger."""

import logging


def configure_logging() -> None:
    """Print warnings to stderr, once each, unless the `attnrl` logger already has a handler."""
    log = logging.getLogger("attnrl")
    if not log.handlers:
        log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("attnrl: %(message)s"))
        log.propagate = False
