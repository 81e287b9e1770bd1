"""One step of an agent as an ONNX model, verified against PyTorch on the environment's observations."""

import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attnrl.envs.spec import ObservationParts
from attnrl.errors import UserError
from attnrl.experience.action_selection import ActionSelector
from attnrl.inference.agent import TrainedAgent, compute_example_maps
from attnrl.inference.onnx_metadata import create_metadata
from attnrl.networks import Network, NetworkOutput
from attnrl.networks.distributions import MASKED_LOGIT
from attnrl.storage.files import open_atomically

VERIFICATION_STEP_COUNT = 24
_TOLERANCE = 1e-3  # relative to an output's largest magnitude, and absolute if that is below 1


class _SingleStepPolicy(nn.Module):
    """The network without its time axis, and with one input for each part of the observation."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.spec = network.normalizer.spec
        self.has_state = network.core.state_size > 0 and network.carries_state
        # The exporter would specialize a batch size of 1 to a constant.
        self.example_inputs = self.create_inputs(np.zeros((3, *self.spec.shape), self.spec.dtype))
        self.input_names = list(self.example_inputs)
        self.output_names = ["logits", "value"]
        if self.has_state:
            self.output_names.append("next_state")
        self.output_names += [f"attention_{name}" for name in compute_example_maps(network)]

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        """Map the tensors of `input_names`, each [B, ...], to those of `output_names`."""
        inputs = dict(zip(self.input_names, tensors, strict=True))
        observation = inputs["observation"]
        parts = ObservationParts(
            observation[None],
            inputs["vector"][None] if "vector" in inputs else None,
            ~inputs["action_mask"][None] if "action_mask" in inputs else None,
        )
        if self.has_state:
            state, episode_start = inputs["state"], inputs["first"]
        else:
            state = self.network.get_initial_state(observation.shape[0])
            episode_start = torch.ones(observation.shape[0], dtype=torch.bool)
        return self.select_outputs(self.network.forward_parts(parts, state, episode_start[None]))

    def select_outputs(self, output: NetworkOutput) -> list[Tensor]:
        states = [output.state] if self.has_state else []
        return [output.logits[0], output.value[0], *states, *output.maps.values()]

    def create_inputs(
        self, observations: np.ndarray, state: np.ndarray | None = None, episode_start: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return the inputs by name, for `observations` [B, ...]. By default their episodes have just started."""
        parts = self.spec.unpack_observations(observations)
        inputs = {"observation": np.ascontiguousarray(parts.main)}
        if self.has_state:
            inputs["state"] = self.network.get_initial_state(len(observations)).numpy() if state is None else state
            inputs["first"] = np.ones(len(observations), bool) if episode_start is None else episode_start
        if parts.vector is not None:
            inputs["vector"] = parts.vector
        if parts.invalid_actions is not None:
            inputs["action_mask"] = ~parts.invalid_actions
        return inputs


def export_agent(agent: TrainedAgent, output_path: Path) -> float:
    """Write the ONNX model to `output_path` if it passes verification. Return the largest difference from PyTorch."""
    torch.set_num_threads(1)
    model = convert_to_onnx(agent)
    max_difference = _verify_model(model, agent)
    with open_atomically(output_path) as file:
        file.write(model)
    return max_difference


def convert_to_onnx(agent: TrainedAgent) -> bytes:
    """Return the serialized model, with a dynamic batch size."""
    policy = _SingleStepPolicy(agent.network).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                policy,
                (list(map(torch.as_tensor, policy.example_inputs.values())),),
                input_names=policy.input_names,
                output_names=policy.output_names,
                dynamic_shapes=([{0: "batch"} for _ in policy.input_names],),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"PyTorch cannot export this network: {reason} Use attnrl.load() instead.") from None
    assert program
    model = program.model_proto
    _remove_debug_metadata(model)
    model.metadata_props.add(key="attnrl", value=json.dumps(create_metadata(agent)))
    return model.SerializeToString()


def _remove_debug_metadata(message: Any) -> None:
    """Recursively clear the fields of a protobuf `message` in which the exporter stores stack traces and paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                _remove_debug_metadata(child)


def create_session(model: bytes) -> Any:
    """Return a single-threaded ONNX Runtime session on the CPU, with telemetry disabled."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@torch.no_grad()
def _verify_model(model: bytes, agent: TrainedAgent) -> float:
    """Return the largest difference from PyTorch at two batch sizes. Each runtime carries its own recurrent state."""
    policy = _SingleStepPolicy(agent.network)
    session = create_session(model)
    max_difference = 0.0
    for env_count in (1, 2):
        selector = ActionSelector(agent.network, env_count, np.random.default_rng(0))
        onnx_state = None
        with agent.games(env_count) as envs:
            for step in range(VERIFICATION_STEP_COUNT):
                inputs = policy.create_inputs(envs.observations, onnx_state, selector.episode_start)
                actual = dict(zip(policy.output_names, session.run(policy.output_names, inputs), strict=True))
                actions, output = selector.select_actions(envs.observations)
                for name, expected in zip(policy.output_names, policy.select_outputs(output), strict=True):
                    max_difference = max(max_difference, _compare_output(name, expected.numpy(), actual[name], step))
                onnx_state = actual.get("next_state")
                selector.episode_start = envs.step(actions).ended
                selector.episode_start[0] |= step == VERIFICATION_STEP_COUNT // 2  # a reset even in long episodes
    return max_difference


def _compare_output(name: str, expected: np.ndarray, actual: np.ndarray, step: int) -> float:
    """Return the largest absolute difference. Raise a `UserError` if it is NaN or exceeds the tolerance."""
    difference = float(np.abs(expected - actual).max()) if expected.shape == actual.shape else np.inf
    magnitude = np.abs(expected).max(where=expected != MASKED_LOGIT, initial=1)
    if not difference <= _TOLERANCE * magnitude:
        raise UserError(
            f"ONNX Runtime's output {name} differs from PyTorch's by {difference:.2g} at step {step}, "
            "so no file was written. Use attnrl.load() instead."
        )
    return difference
