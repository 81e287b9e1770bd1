"""The callbacks that the config specifies: the `callbacks` group, and the timer of `trainer.max_time`."""

import logging
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning import Callback
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from attnrl.config.schema import Config
from attnrl.errors import UserError
from attnrl.runtime.user_modules import import_subclass
from attnrl.storage.checkpoints import is_loadable

log = logging.getLogger(__name__)

_TIMER_NAME = "trainer.max_time"
_OPTIMIZER_HOOKS = "on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad"


class ConfiguredCallbacks:
    """A callback's saved state is restored only if its entry in `callbacks` is unchanged."""

    def __init__(self, cfg: Config) -> None:
        self._configs = {name: config for name, config in cfg.callbacks.items() if config is not None}
        self.instances = {name: _instantiate_callback(name, config) for name, config in self._configs.items()}
        if cfg.trainer.max_time is not None:
            self.instances[_TIMER_NAME] = _create_timer(cfg.trainer.max_time)
        self._unsaved_names: set[str] = set()
        self._timer_offset_seconds = 0.0

    def get_states(self) -> dict[str, Any]:
        states = {}
        for name, config in self._configs.items():
            if is_loadable(state := self.instances[name].state_dict()):
                states[name] = {"config": config, "state": state}
            elif name not in self._unsaved_names:
                self._unsaved_names.add(name)
                log.warning("The state of callbacks.%s is not saved. Use only tensors and plain Python values.", name)
        return states

    def load_states(self, states: dict[str, Any], train_seconds: float) -> None:
        for name, config in self._configs.items():
            if name in states and states[name]["config"] == config and states[name]["state"]:
                self.instances[name].load_state_dict(states[name]["state"])
        self._shift_timer(train_seconds)

    def exclude_from_max_time(self, seconds: float) -> None:
        self._shift_timer(-seconds)

    def _shift_timer(self, seconds: float) -> None:
        self._timer_offset_seconds += seconds
        if timer := self.instances.get(_TIMER_NAME):
            timer.load_state_dict({"time_elapsed": {"train": self._timer_offset_seconds}})


def _instantiate_callback(name: str, config: Any) -> Callback:
    key = f"callbacks.{name}"
    if not isinstance(config, dict) or "_target_" not in config:
        raise UserError(f"{key} has no _target_. Write +callbacks.NAME._target_=module.Class.")
    callback_class = import_subclass(f"{key}._target_", config["_target_"], Callback)
    if issubclass(callback_class, Checkpoint | ProgressBar):  # both count optimizer steps, which the workers take
        raise UserError(
            f"{key}: attnrl has its own checkpoints and progress bar. For snapshots, set checkpoint.keep_every_steps."
        )
    if hooks := [hook for hook in _OPTIMIZER_HOOKS if getattr(callback_class, hook) is not getattr(Callback, hook)]:
        raise UserError(f"{key} overrides {hooks[0]}, which would never be called: the workers step the optimizer.")
    try:
        return instantiate(config, _convert_="all")
    except InstantiationException as error:
        raise UserError(f"{key} cannot be constructed: {error.__cause__ or error}") from None


def _create_timer(max_time: Any) -> Timer:
    error = UserError(f"trainer.max_time={max_time} must be DD:HH:MM:SS, or a mapping such as {{hours:2}}.")
    if not isinstance(max_time, str | dict):
        raise error
    try:
        return Timer(max_time, verbose=False)
    except MisconfigurationException, TypeError:
        raise error from None
