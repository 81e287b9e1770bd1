"""`env.wrappers`: importing its classes, and constructing them."""

import inspect
import re
from annotationlib import Format
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium

from attnrl.config.schema import EnvConfig
from attnrl.envs.frame_wrappers import FrameWrapper
from attnrl.errors import UserError
from attnrl.runtime.user_modules import import_subclass

_TUPLE_ANNOTATION = re.compile(r"(^|\| )(typing\.)?[Tt]uple\b")  # also as a member of a union


class WrapperFactory(NamedTuple):
    key: str  # of its entry, such as env.wrappers.0
    wrapper_class: type
    options: dict[str, Any]

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.wrapper_class(*arguments, **self._convert_options())
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            reason = str(error).rstrip(".") or "it does not accept this environment"
            raise UserError(f"{self.key}: {self.wrapper_class.__name__} cannot be created: {reason}.") from None

    def _convert_options(self) -> dict[str, Any]:
        """A config has no tuples, so a list is converted for each parameter that is annotated as a tuple."""
        parameters = inspect.signature(self.wrapper_class, annotation_format=Format.STRING).parameters
        tuple_names = {name for name in parameters if _TUPLE_ANNOTATION.search(str(parameters[name].annotation))}
        return {
            name: tuple(value) if name in tuple_names and isinstance(value, list) else value
            for name, value in self.options.items()
        }


class WrapperFactories(NamedTuple):
    env_wrappers: list[WrapperFactory]  # Gymnasium's, of one env each
    frame_wrappers: list[WrapperFactory]


def import_wrappers(cfg: EnvConfig) -> WrapperFactories:
    """Only a wrapper's class is accepted, and its arguments stay data, so a stored config cannot call other code."""
    factories = WrapperFactories([], [])
    for index, entry in enumerate(cfg.wrappers):
        key = f"env.wrappers.{index}"
        if not (isinstance(entry, dict) and "_target_" in entry):
            raise UserError(f"{key}={entry} has no _target_. Write env.wrappers=[{{_target_:module.Class,KEY:VALUE}}].")
        options = dict(entry)
        factory = WrapperFactory(key, _import_wrapper_class(f"{key}._target_", options.pop("_target_")), options)
        if issubclass(factory.wrapper_class, FrameWrapper):
            factories.frame_wrappers.append(factory)
        elif factories.frame_wrappers:
            name = factories.frame_wrappers[0].wrapper_class.__name__
            raise UserError(f"{key} is a Gymnasium wrapper, and those run before {name}. Move it before {name}.")
        else:
            factories.env_wrappers.append(factory)
    return factories


def _import_wrapper_class(key: str, class_path: str) -> type:
    with suppress(UserError):
        return import_subclass(key, class_path, FrameWrapper)  # type: ignore[type-abstract]
    return import_subclass(key, class_path, gymnasium.Wrapper)
