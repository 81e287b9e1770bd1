"""Parsing of `env.id` for Atari: ROM names in any spelling, and Gymnasium ids."""

import re
from functools import cache
from typing import NamedTuple

import ale_py
import gymnasium

from attnrl.errors import UserError, format_suggestion

_ID_PATTERN = re.compile(r"(?:ale/)?(?P<rom>.*?)(?:(?:noframeskip|deterministic)?-(?P<version>v[045]))?")
_STICKY_ACTION_PROBABILITIES = {"v0": 0.25, "v4": 0.0, "v5": 0.25}


class AtariId(NamedTuple):
    rom: str
    version: str | None

    @property
    def sticky_actions(self) -> float:
        return _STICKY_ACTION_PROBABILITIES[self.version] if self.version else 0.0

    def __str__(self) -> str:
        return f"{self.rom}-{self.version}" if self.version else self.rom


@cache
def get_rom_names() -> dict[str, str]:
    """Return the names of the single-player ROMs, keyed by the name without separators."""
    gymnasium.register_envs(ale_py)
    rom_names = (spec.kwargs["game"] for spec in gymnasium.registry.values() if spec.namespace == "ALE")
    return {_strip_separators(name): name for name in rom_names}


def find_atari_id(env_id: str) -> AtariId | None:
    match = _ID_PATTERN.fullmatch(env_id.strip().lower())
    rom = match and get_rom_names().get(_strip_separators(match["rom"]))
    return AtariId(rom, match["version"]) if match and rom else None


def parse_atari_id(env_id: str) -> AtariId:
    if atari_id := find_atari_id(env_id):
        return atari_id
    stem = re.sub(r"(?i)^ale/|(noframeskip)?-v\d+$", "", env_id)
    hint = format_suggestion(stem, get_rom_names().values())
    if stem.lower() in ("catch", "recall", "mountain_car"):
        hint = f" Write env={stem.lower()}."
    elif env_id in gymnasium.registry or ":" in env_id or not hint:
        hint = " For a Gymnasium environment, add env=gym."
    raise UserError(f"env.id={env_id} is not an Atari game.{hint}")


def _strip_separators(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
