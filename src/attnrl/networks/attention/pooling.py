"""The pooling of a feature map's regions, which several attentions share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attnrl.errors import UserError


class RegionPooling(nn.Module):
    """The weighted sum of regions, `out[c, j] = gain Σ_i weights[i] regions[i, c] code[i, c, j]`.

    A plain sum discards position, so each region i has `pooling_width` learned position embeddings. Each head weights
    its own group of channels, so neither the parameters nor the output's size depend on the number of heads.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        pooling_width: int,
        rescale_regions: bool,
        position_code: bool,
        layer_norm: bool,
        head_count: int = 1,
    ) -> None:
        super().__init__()
        channels, height, width = shape
        if channels % head_count:
            raise UserError(f"attention.heads={head_count} must divide the feature map's {channels} channels.")
        pooling_width = min(pooling_width, height * width)  # one output per region is already lossless
        self.code = nn.Parameter(_sample_embeddings(height * width, channels, pooling_width)) if position_code else None
        self.gain = height * width if rescale_regions and position_code else 1  # so that equal weights are 1
        output_size = channels * pooling_width if position_code else channels
        self.norm = nn.LayerNorm(output_size) if layer_norm else nn.Identity()

    def forward(self, regions: Tensor, weights: Tensor | float) -> Tensor:
        """Map [N, K, C] and [N, heads, K] to [N, C pooling_width], or to [N, C] without position embeddings."""
        if isinstance(weights, Tensor):
            groups = regions.unflatten(2, (weights.shape[1], -1))
            weighted = (groups * (weights * self.gain).mT.unsqueeze(3)).flatten(2)
        else:
            weighted = regions * (weights * self.gain)
        if self.code is None:
            return self.norm(weighted.sum(1))
        embeddings = self.code.unflatten(1, (regions.shape[2], -1)).transpose(0, 1)
        pooled = weighted.permute(2, 0, 1).contiguous() @ embeddings  # [C, N, K] @ [C, K, pooling_width]
        return self.norm(pooled.transpose(0, 1).flatten(1))


def _sample_embeddings(region_count: int, channels: int, pooling_width: int) -> Tensor:
    """Return [region_count, channels pooling_width]: each channel maps a region to one output, with a random sign.

    This is a count sketch with balanced buckets. It keeps the features sparse, which a dense projection does not.
    """
    if pooling_width == 1:
        return torch.randn(region_count, channels)
    buckets = torch.rand(region_count, channels).argsort(0) % pooling_width
    return (F.one_hot(buckets, pooling_width) * torch.randn(region_count, channels, 1).sign()).flatten(1)


def flatten_regions(features: Tensor) -> Tensor:
    """Map [N, C, H, W] to [N, H W, C]."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def mix_with_uniform(weights: Tensor, weight_floor: float) -> Tensor:
    """Return `weights` [..., K] with none below `weight_floor / K`, so that an ignored item still has a gradient."""
    return weights * (1 - weight_floor) + weight_floor / weights.shape[-1]
