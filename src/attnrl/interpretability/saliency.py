"""Perturbation saliency (Greydanus et al. 2018): the change of the outputs when one location is perturbed."""

import numpy as np
import torch
from torch import Tensor

from attnrl.envs.spec import ObservationParts
from attnrl.interpretability.coordinates import MapCoordinates
from attnrl.interpretability.perturbed_features import create_perturbation_encoder
from attnrl.networks import Network

_MAP_SIZE = 12  # mask centers per axis; the paper's 16 take nearly twice as long
# The paper's standard deviations, as fractions of its frame size.
_MASK_SIGMA = 5 / 80
_BLUR_SIGMA = 3 / 80
_BATCH_SIZE = 80  # of the layers after the encoder


class PerturbationSaliency:
    """Blurs an image's difference from `background` [C, H, W], or replaces one cell of a grid with its background.

    A blurred static object, such as a wall, is out of distribution and would dominate the map.
    """

    def __init__(self, network: Network, background: np.ndarray) -> None:
        self._network = network
        self._spec = spec = network.normalizer.spec
        self._background = torch.as_tensor(background)
        create_axis = _create_grid_axis if spec.is_grid else _create_image_axis
        row_centers, row_masks, self._row_blur = create_axis(spec.input_shape[1])
        column_centers, column_masks, self._column_blur = create_axis(spec.input_shape[2])
        self.coordinates = MapCoordinates(spec, row_centers.numpy(), column_centers.numpy())
        self._encoder = create_perturbation_encoder(network, row_masks, column_masks)

    @torch.no_grad()
    def compute_maps(self, observation: np.ndarray, state: Tensor) -> dict[str, np.ndarray]:
        """Return two maps [h, w]: half the squared change of the policy's parameters, and of the value.

        Every frame of the image in `observation` is perturbed. `state` [1, S] is the recurrent state.
        """
        parts = self._spec.unpack_observations(torch.as_tensor(observation))
        image = parts.main.float()
        foreground = image - self._background
        perturbation = self._row_blur @ foreground @ self._column_blur.T - foreground
        features, is_changed = self._encoder.encode_images(image, perturbation)
        outputs = torch.cat([self._compute_outputs(batch, parts, state) for batch in features.split(_BATCH_SIZE)])
        changes = outputs.new_zeros(*is_changed.shape, outputs.shape[1])
        changes[is_changed] = 0.5 * (outputs[1:] - outputs[0]).square()
        policy_name = "Q-value" if self._network.outputs_q_values else "policy"
        return {policy_name: changes[..., :-1].sum(-1).numpy(), "value": changes[..., -1].numpy()}

    def _compute_outputs(self, features: Tensor, parts: ObservationParts, state: Tensor) -> Tensor:
        """Return [N, A + 1]: the policy's parameters, then the value. A masked logit does not change."""
        batch_size = len(features)
        other_parts = (None if part is None else part.expand(1, batch_size, -1) for part in parts[1:])
        episode_start = torch.zeros(1, batch_size, dtype=torch.bool)
        output = self._network.forward_features(features, state.expand(batch_size, -1), episode_start, *other_parts)
        parameters = output.logits[0]
        if self._spec.action_kind == "continuous":  # in these units, half the squared change is the KL divergence
            means, log_stds = parameters.chunk(2, dim=1)
            parameters = means / log_stds.exp()
        return torch.cat([parameters, output.value.T], dim=1)


def _create_image_axis(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mask centers [h], the masks [h, size] and the blur matrix [size, size] of one axis."""
    pixel_centers = torch.arange(size) + 0.5
    mask_centers = (torch.arange(_MAP_SIZE) + 0.5) * size / _MAP_SIZE
    masks = _compute_gaussians(mask_centers, pixel_centers, _MASK_SIGMA * size)
    blur_matrix = _compute_gaussians(pixel_centers, pixel_centers, _BLUR_SIGMA * size)
    return mask_centers, masks, blur_matrix / blur_matrix.sum(1, keepdim=True)


def _create_grid_axis(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Like `_create_image_axis`. Each mask is one cell, and the blur matrix is 0, because symbols cannot be blurred."""
    return torch.arange(size) + 0.5, torch.eye(size), torch.zeros(size, size)


def _compute_gaussians(means: Tensor, coordinates: Tensor, sigma: float) -> Tensor:
    """Return unnormalized Gaussians [len(means), len(coordinates)]."""
    gaussians = torch.exp(-0.5 * ((coordinates - means[:, None]) / sigma) ** 2)
    return gaussians * (gaussians > 1e-6)  # the tails would be denormal numbers, which are slow
