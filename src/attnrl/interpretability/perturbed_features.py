"""The encoder's features of many copies of one image, each of which is perturbed under another mask."""

from itertools import batched
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attnrl.networks import ConvEncoder, Network

_BATCH_SIZE = 32  # of images; it fits in the CPU cache
_CHUNK_SIZE = 512  # of convolution windows, likewise
# A position is recomputed if the squared change of its inputs exceeds this fraction of the largest in its layer.
_MIN_RELATIVE_ENERGY = 3e-6


class PerturbedFeatures(NamedTuple):
    features: Tensor  # [1 + N, ...]: of the original image, then for each mask that changes them
    is_changed: Tensor  # bool [h, w], which selects those N masks


class PerturbationEncoder:
    """The mask (i, j) is the outer product of `row_masks[i]` [H] and `column_masks[j]` [W]."""

    def __init__(self, network: Network, row_masks: Tensor, column_masks: Tensor) -> None:
        self._network = network
        self._row_masks = row_masks
        self._column_masks = column_masks

    def encode_images(self, image: Tensor, perturbation: Tensor) -> PerturbedFeatures:
        """Encode `image` [C, H, W], and `image + mask * perturbation` for each mask."""
        is_changed = self._row_masks @ perturbation.abs().sum(0) @ self._column_masks.T > 0
        features = [self._network.encode_observations(image[None, None])]
        for indices in is_changed.nonzero().split(_BATCH_SIZE) if is_changed.any() else ():
            masks = self._row_masks[indices[:, 0], None, :, None] * self._column_masks[indices[:, 1], None, None]
            features.append(self._network.encode_observations(image.addcmul(masks, perturbation)[None]))
        return PerturbedFeatures(torch.cat(features), is_changed)


class SparsePerturbationEncoder(PerturbationEncoder):
    """Recomputes only those positions of each layer of a `ConvEncoder` that a masked perturbation changes.

    A layer's activations are a `table` [rows, F]: zeros for the padding, the original image's positions, and then the
    recomputed positions. `row_indices` [1 + h w, Y, X] gives each position's row, for the original and for each mask.
    """

    def __init__(self, network: Network, row_masks: Tensor, column_masks: Tensor) -> None:
        super().__init__(network, row_masks, column_masks)
        encoder: Any = network.encoder
        blocks = batched(encoder.layers, len(encoder.layers) // len(encoder.convolutions), strict=True)
        self._first_block, *self._other_blocks = (_ConvolutionBlock(*layers) for layers in blocks)
        self._row_windows = self._first_block.unfold_masks(row_masks)
        self._column_windows = self._first_block.unfold_masks(column_masks)

    def encode_images(self, image: Tensor, perturbation: Tensor) -> PerturbedFeatures:
        table, row_indices = self._run_first_block(image, perturbation)
        for block in self._other_blocks:
            is_active = _select_positions(block.pool_energies(_compute_change_energies(table, row_indices)))
            is_active[0] = True
            window_indices = block.unfold_images(row_indices)[is_active].split(_CHUNK_SIZE)
            table = block.create_table(
                [block.convolve_windows(F.embedding(indices, table)) for indices in window_indices]
            )
            row_indices = _index_rows(is_active)
        is_changed = (row_indices != row_indices[0]).flatten(1).any(1)
        is_changed[0] = True
        features = F.embedding(row_indices[is_changed], table).permute(0, 3, 1, 2)
        return PerturbedFeatures(features, is_changed[1:].view(len(self._row_masks), -1))

    def _run_first_block(self, image: Tensor, perturbation: Tensor) -> tuple[Tensor, Tensor]:
        """Return the table and the row indices. The normalizer of bytes is affine, so the perturbation's term adds."""
        block, normalizer = self._first_block, self._network.normalizer
        image_windows, change_windows = (
            block.unfold_images(x).movedim(0, -1).contiguous()  # [Y, X, k, k, C]
            for x in (normalizer(image[None])[0], perturbation * normalizer.scale)
        )
        squares = self._row_windows.square(), change_windows.square().sum(-1), self._column_windows.square()
        is_active = _select_positions(torch.einsum("iyu,yxuv,jxv->ijyx", *squares))
        rows = [block.convolve_windows(image_windows.flatten(0, 1))]
        for indices in is_active.nonzero().split(_CHUNK_SIZE):
            i, j, y, x = indices.T
            positions = y * is_active.shape[3] + x
            masks = self._row_windows[i, y, :, None] * self._column_windows[j, x, None]
            windows = change_windows.flatten(0, 1).index_select(0, positions).mul_(masks[..., None])
            rows.append(block.convolve_windows(windows, offset=rows[0].index_select(0, positions)))
        return block.create_table(rows), _index_rows(F.pad(is_active.flatten(0, 1), (0, 0, 0, 0, 1, 0), value=True))


class _ConvolutionBlock:
    """A convolution with a kernel of size k, and the layers after it, which act on each position separately."""

    def __init__(self, convolution: Any, *activation: nn.Module) -> None:
        self._size = convolution.kernel_size[0]
        self._stride = convolution.stride[0]
        self._padding = convolution.padding[0]
        self._weight = convolution.weight.detach().permute(2, 3, 1, 0).flatten(0, 2).contiguous()  # [k k C, F]
        self._bias = convolution.bias
        self._activation = nn.Sequential(*activation)

    def unfold_masks(self, masks: Tensor) -> Tensor:
        """Map [N, H] to the windows [N, Y, k]."""
        return F.pad(masks, (self._padding,) * 2).unfold(1, self._size, self._stride)

    def unfold_images(self, images: Tensor) -> Tensor:
        """Map [N, H, W] to the windows [N, Y, X, k, k]."""
        padded = F.pad(images, (self._padding,) * 4)
        return padded.unfold(1, self._size, self._stride).unfold(2, self._size, self._stride)

    def pool_energies(self, energies: Tensor) -> Tensor:
        """Map [N, H, W] to each window's mean [N, Y, X]."""
        return F.avg_pool2d(F.pad(energies, (self._padding,) * 4), self._size, self._stride)

    def convolve_windows(self, windows: Tensor, offset: Tensor | None = None) -> Tensor:
        """Map [N, k, k, C] to preactivations [N, F]. `offset` replaces the bias."""
        return torch.addmm(self._bias if offset is None else offset, windows.flatten(1), self._weight)

    def create_table(self, preactivations: list[Tensor]) -> Tensor:
        table = self._activation(torch.cat([self._bias[None], *preactivations])[..., None, None]).flatten(1)
        table[0] = 0
        return table


def _compute_change_energies(table: Tensor, row_indices: Tensor) -> Tensor:
    """Return each position's squared distance from the original image's activations, [1 + h w, Y, X]."""
    original_rows = torch.zeros(len(table), dtype=torch.int64)
    original_rows[row_indices] = row_indices[0]
    return table.index_select(0, original_rows).sub_(table).square_().sum(1)[row_indices]


def _select_positions(energies: Tensor) -> Tensor:
    return energies > _MIN_RELATIVE_ENERGY * energies.max()


def _index_rows(is_active: Tensor) -> Tensor:
    """Number the active positions from 1. The others get the original image's rows, which are all active."""
    indices = is_active.flatten().cumsum(0).view_as(is_active)
    return indices.where(is_active, indices[0])


def create_perturbation_encoder(network: Network, row_masks: Tensor, column_masks: Tensor) -> PerturbationEncoder:
    """The weights of `network` must not change afterwards."""
    is_sparse = type(network.encoder) is ConvEncoder and network.normalizer.has_byte_inputs
    return (SparsePerturbationEncoder if is_sparse else PerturbationEncoder)(network, row_masks, column_masks)
