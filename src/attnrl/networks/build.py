"""The network that a config describes."""

import inspect
from typing import Any

import torch
from torch import nn

from attnrl.config.schema import BUILT_IN_CORES, Config, ModelConfig
from attnrl.config.topology import has_recurrent_core
from attnrl.envs import EnvSpec
from attnrl.errors import UserError
from attnrl.networks.attention.base import Attention, Maps
from attnrl.networks.controls import get_uniform_map_names
from attnrl.networks.cores import GRU, LSTM, Conv1dLSTM, FeedForwardCore, RecurrentCore
from attnrl.networks.encoders import Encoder
from attnrl.networks.heads import Head, QHead
from attnrl.networks.layers import NormClass
from attnrl.networks.network import Network
from attnrl.networks.normalizer import Normalizer
from attnrl.networks.transformer import Transformer
from attnrl.runtime.user_modules import import_subclass

_REQUIRED_MODEL_KEYS = "memory", "hidden_size", "dense_size", "head_sizes"


@torch.no_grad()
def build_network(cfg: Config, spec: EnvSpec) -> Network:
    """Return the network in evaluation mode and fp32. One forward pass determines each component's input size."""
    model = cfg.model
    if unset_keys := [key for key in _REQUIRED_MODEL_KEYS if getattr(model, key) is None]:
        raise UserError(
            f"model.{unset_keys[0]} has no value. Begin the model's file with `defaults: [nature]` or `[mlp]`."
        )
    assert model.hidden_size and model.head_sizes is not None
    attention_class = import_subclass("attention._target_", cfg.attention._target_, Attention)
    encoder = _build_encoder(model, spec, attention_class.has_value_branch)
    features = encoder(torch.zeros(1, *spec.input_shape))

    if attention_class.needs_image and features.ndim != 4:
        raise UserError(
            f"attention={cfg.attention.name} attends over a feature map, and model={model.name} outputs a vector. "
            "Use attention=none, or an environment with images."
        )
    if attention_class.uses_hidden and not has_recurrent_core(cfg):
        remedy = "model.memory=lstm" if cfg.attention.memory else "attention.memory=true"
        raise UserError(f"attention={cfg.attention.name} needs a recurrent core. Set {remedy}.")
    sizes = tuple(features.shape[1:]), model.hidden_size
    settings = dict(vars(cfg.attention))
    if cfg.attention.heads is None:
        del settings["heads"]
    attention = _instantiate_class(attention_class, sizes, settings, cfg.attention.options)
    attended, _ = attention(features, torch.zeros(1, model.hidden_size), Maps())

    core = _build_core(cfg, attended.shape[1] + spec.frame_stack * spec.vector_size)
    head_class = QHead if cfg.algo.learns_q_values else Head
    has_value_layer = cfg.algo.has_value_head and not attention.has_value_branch
    head = head_class([core.output_size, *model.head_sizes], spec, has_value_layer, _get_norm_class(model))
    network = Network(Normalizer(spec, model.centre_inputs), encoder, attention, core, head)
    network.carries_state = cfg.algo.keeps_recurrent_state
    network.attention_entropy_weight = cfg.algo.attention_entropy_weight
    network.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    if cfg.attention.equalize:
        network.uniform_map_names = get_uniform_map_names(network, features, cfg)
    return network


def _build_encoder(model: ModelConfig, spec: EnvSpec, has_value_branch: bool) -> Encoder:
    settings = dict(vars(model))
    if has_value_branch and model.convolutions:
        settings["convolutions"] = model.convolutions[: model.extractor_depth]
    if not model.layer_norm:  # a user's constructor keeps its own default for this common name
        del settings["layer_norm"]
    encoder_class = import_subclass("model._target_", model._target_, Encoder)
    encoder = _instantiate_class(encoder_class, (spec.input_shape,), settings, model.options)
    if model.freeze_encoder and not list(encoder.parameters()):
        raise UserError(f"model.freeze_encoder has no effect: the encoder of model={model.name} has no parameters.")
    return encoder.requires_grad_(False) if model.freeze_encoder else encoder


def _build_core(cfg: Config, input_size: int) -> RecurrentCore:
    model = cfg.model
    assert model.hidden_size and model.dense_size and model.memory
    if model.memory not in BUILT_IN_CORES and not {".", ":"} & set(model.memory):
        raise UserError(f"model.memory={model.memory} must be one of {', '.join(BUILT_IN_CORES)}, or module.Class.")
    if not has_recurrent_core(cfg):
        return FeedForwardCore(input_size, model.dense_size, _get_norm_class(model))
    if model.memory == "lstm":
        return LSTM(input_size, model.hidden_size, _get_norm_class(model))
    if model.memory == "gru":
        return GRU(input_size, model.hidden_size, _get_norm_class(model))
    if model.memory == "transformer":
        return Transformer(
            input_size, model.hidden_size, model.memory_steps, model.memory_heads, _get_norm_class(model)
        )
    if model.memory == "conv1d_lstm":
        return Conv1dLSTM(input_size, model.hidden_size, model.kernel_size, _get_norm_class(model))
    core_class = import_subclass("model.memory", model.memory, RecurrentCore)
    return _instantiate_class(core_class, (input_size, model.hidden_size), vars(model), model.memory_options)


def _get_norm_class(model: ModelConfig) -> NormClass:
    if model.batch_norm and model.layer_norm:
        raise UserError("model.batch_norm and model.layer_norm are mutually exclusive. Set one of them to false.")
    if model.batch_norm:
        return nn.BatchNorm1d
    return nn.LayerNorm if model.layer_norm else nn.Identity


def _instantiate_class[Component: nn.Module](
    component_class: type[Component], sizes: tuple[Any, ...], settings: dict[str, Any], options: dict[str, Any]
) -> Component:
    """Call the constructor with `sizes`, each of `settings` that it names, and all `options`."""
    signature = inspect.signature(component_class)
    parameter_names = list(signature.parameters)[len(sizes) :]
    arguments = {name: settings[name] for name in parameter_names if name in settings} | options
    try:
        signature.bind(*sizes, **arguments)
    except TypeError as error:
        class_path = f"{component_class.__module__}.{component_class.__name__}"
        raise UserError(f"{class_path} does not accept the options {options}: {error}.") from None
    return component_class(*sizes, **arguments).eval()
