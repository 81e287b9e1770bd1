"""`attention.equalize`: an attention with uniform maps, as its own control."""

import torch
from torch import Tensor

from attnrl.config.schema import Config
from attnrl.errors import UserError
from attnrl.networks.attention.base import Attention, Maps
from attnrl.networks.network import Network


class _NanMaps(Maps):
    """Returns NaN from `show`, which reveals whether the attention applies the result."""

    def show(self, name: str, weights: Tensor) -> Tensor:
        return torch.full_like(super().show(name, weights), torch.nan, dtype=torch.float32)


def get_uniform_map_names(network: Network, features: Tensor, cfg: Config) -> tuple[str, ...]:
    """Return the names of the attention's maps or, if it has none, of the recurrent core's.

    Args:
        features: An output [1, ...] of the encoder, for its shape.

    Raises:
        UserError: `attention.equalize` would have no effect.
    """
    assert cfg.model.hidden_size
    generator = torch.Generator().manual_seed(0)
    features = torch.rand(features.shape, generator=generator)
    hidden = torch.rand(1, cfg.model.hidden_size, generator=generator)
    maps = Maps()
    network.attention(features, hidden, maps)
    if maps and not _applies_shown_weights(network.attention, features, hidden):
        raise UserError(
            f"attention.equalize=true has no effect on attention={cfg.attention.name}, "
            "which must apply the weights that maps.show returns."
        )
    if not (names := tuple(maps or network(*network.create_example_inputs()).maps)):
        raise UserError(
            f"attention.equalize=true needs an attention map, and attention={cfg.attention.name} has none. "
            "Omit it, or use an attention such as vam."
        )
    return names


def _applies_shown_weights(attention: Attention, features: Tensor, hidden: Tensor) -> bool:
    def compute_outputs(maps: Maps) -> list[Tensor]:
        return [output for output in attention(features.clone(), hidden, maps) if output is not None]

    expected = compute_outputs(Maps())
    try:
        return not all(map(torch.equal, compute_outputs(_NanMaps()), expected, strict=True))
    except RuntimeError, ValueError:  # such as from sampling a region with NaN probabilities
        return True
