"""`init_from`: the initial weights of a new run, copied from another run."""

from typing import Any

from torch import nn

from attnrl.config.migrations import migrate_config
from attnrl.config.schema import Config
from attnrl.errors import UserError
from attnrl.networks import Network
from attnrl.runtime.user_modules import get_working_directory
from attnrl.storage.checkpoints import load_run_or_checkpoint

# These decide what an observation means, and so whether the source's input statistics apply.
_OBSERVATION_KEYS = "id", "options", "observation_keys", "image_layout", "crop_top", "crop_bottom", "screen_height"


def load_initial_weights(network: Network, cfg: Config) -> dict[str, Any]:
    """Copy the components of the network in `cfg.init_from`, up to the first whose shapes differ in `network`.

    Returns:
        The source's `path` and `env_steps`, and the names of the copied `components`.

    Raises:
        UserError: The source cannot be read, or its encoder differs, or nothing matches.
    """
    assert cfg.init_from
    try:
        checkpoint = load_run_or_checkpoint(get_working_directory() / cfg.init_from)
    except UserError as error:
        raise UserError(f"init_from: {error}") from None
    source = migrate_config(checkpoint["config"])
    has_same_observations = source["model"]["centre_inputs"] == cfg.model.centre_inputs and all(
        source["env"][key] == getattr(cfg.env, key) for key in _OBSERVATION_KEYS
    )
    components = []
    for name, component in network.named_children():
        prefix = f"{name}."
        tensors = {
            key.removeprefix(prefix): value for key, value in checkpoint["network"].items() if key.startswith(prefix)
        }
        if not _matches_shapes(component, tensors):
            if component is network.encoder:
                raise UserError(
                    f"init_from={cfg.init_from} has a different encoder. Use its model and observation shape."
                )
            if component is not network.normalizer:
                break  # the later components would receive features that they were not trained on
        elif tensors and (component is not network.normalizer or has_same_observations):
            component.load_state_dict(tensors)
            components.append(name)
    if components in ([], ["normalizer"]):
        raise UserError(
            f"init_from={cfg.init_from} has no weights that match this network. Use its model and attention, "
            f"with model.layer_norm={str(source['model']['layer_norm']).lower()}."
        )
    return {"path": cfg.init_from, "env_steps": checkpoint["env_steps"], "components": components}


def _matches_shapes(component: nn.Module, tensors: dict[str, Any]) -> bool:
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    return shapes == {name: tensor.shape for name, tensor in component.state_dict().items()}
