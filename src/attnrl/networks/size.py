"""The size of a network in parameters and FLOPs, and the width that gives it `model.parameter_count`."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from attnrl.config.schema import Config
from attnrl.config.topology import has_recurrent_core
from attnrl.envs import EnvSpec
from attnrl.errors import UserError
from attnrl.networks.build import build_network
from attnrl.networks.kernels.flops import record_flops
from attnrl.networks.network import Network
from attnrl.runtime import hardware

_TOLERANCE = 0.02  # of `model.parameter_count`
_MAX_WIDTH = 2**20
_PROBE_WIDTH = 16
_WIDTH_MULTIPLES = 1, 2, 4, 8, 16  # a user's layers may need a width that their number of heads divides
_MIN_BYTES_PER_PARAMETER = 16  # in training: the weight, its gradient and two moments

type CountFunction = Callable[[int], int]  # from a width to the parameter count


def count_parameters(network: Network) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_flops(network: Network) -> int:
    """Return the FLOPs of one forward pass of one observation. A multiply-add counts as 2.

    It counts convolutions, matrix products, elementwise products and sums over an axis, but no biases or activations.
    """
    is_training = network.training
    try:
        with torch.random.fork_rng(devices=[]), record_flops(network.eval()) as counter:
            network(*network.create_example_inputs())
    finally:
        network.train(is_training)
    return counter.get_total_flops()


def resolve_parameter_count(cfg: Config, spec: EnvSpec) -> None:
    """Set `model.hidden_size`, or `model.dense_size` if there is no recurrent core, to meet `model.parameter_count`.

    A width that already meets it is kept, so a stored config resolves to itself.

    Raises:
        UserError: No width gives a count within the tolerance.
    """
    if (target_count := cfg.model.parameter_count) is None:
        return
    if target_count * _MIN_BYTES_PER_PARAMETER > (free_bytes := hardware.get_free_memory()):
        raise UserError(
            f"model.parameter_count={target_count} needs more memory than the {free_bytes / 1e9:.1f} GB that is free. "
            "Decrease it."
        )
    key = "hidden_size" if has_recurrent_core(cfg) else "dense_size"

    @cache
    def count_at_width(width: int) -> int:
        changes: dict[str, Any] = {key: width}
        return count_parameters(build_network(replace(cfg, model=replace(cfg.model, **changes)), spec))

    def get_relative_error(width: int) -> float:
        return abs(count_at_width(width) / target_count - 1)

    if get_relative_error(getattr(cfg.model, key)) <= _TOLERANCE:
        return
    widths = _find_nearest_widths(count_at_width, target_count)
    width = min(widths, key=get_relative_error)
    if get_relative_error(width) > _TOLERANCE:
        counts = [f"{count_at_width(width):,} parameters at model.{key}={width}" for width in widths]
        bound = "at least" if count_at_width(width) > target_count else "at most"
        reachable = f"{bound} {counts[0]}" if len(counts) == 1 else " and ".join(counts)
        raise UserError(
            f"model.parameter_count={target_count} is not reachable within {_TOLERANCE:.0%}: "
            f"attention={cfg.attention.name} with model={cfg.model.name} has {reachable}. "
            "Choose another count, or change the other layers, as with model.convolutions or model.head_sizes."
        )
    setattr(cfg.model, key, width)


def _find_nearest_widths(count_at_width: CountFunction, target_count: int) -> list[int]:
    """Return the valid widths on either side of `target_count`, or only one if it is outside their range."""
    for multiple in _WIDTH_MULTIPLES:
        try:
            return _search_widths(count_at_width, target_count, range(multiple, _MAX_WIDTH + 1, multiple))
        except (AssertionError, RuntimeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
    raise UserError(f"model.parameter_count needs a network that accepts other widths. Omit it. The cause: {reason}")


def _search_widths(count_at_width: CountFunction, target_count: int, widths: range) -> list[int]:
    """Start at the estimate, and widen the interval exponentially, so that few large networks are built."""
    high = bisect_left(widths, target_count, hi=len(widths) - 1, key=_fit_parabola(count_at_width))
    low = high - 1
    while high < len(widths) - 1 and count_at_width(widths[high]) < target_count:
        low, high = high, min(high + 2 * (high - low), len(widths) - 1)
    while low >= 0 and count_at_width(widths[low]) >= target_count:
        low, high = max(low - 2 * (high - low), -1), low
    index = bisect_left(widths, target_count, low + 1, high + 1, key=count_at_width)
    return list(widths[max(index - 1, 0) : index + 1])


def _fit_parabola(count_at_width: CountFunction) -> CountFunction:
    """Return an estimate of `count_at_width` from three small networks. It is exact for an LSTM, a GRU and an MLP."""
    first, second, third = (count_at_width(multiple * _PROBE_WIDTH) for multiple in (1, 2, 3))

    def estimate_count(width: int) -> int:
        x = width / _PROBE_WIDTH - 1
        return int(first + (second - first) * x + max(third - 2 * second + first, 0) * x * (x - 1) / 2)

    return estimate_count
