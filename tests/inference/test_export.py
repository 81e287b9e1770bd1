import json
import os
import sys

import numpy as np
import pytest
import support
import torch
from saved_agents import CUSTOM_CORE_OVERRIDES, PQN_OVERRIDES, save_run

import attnrl
from attnrl.cli import export
from attnrl.errors import UserError
from attnrl.inference import onnx_export
from attnrl.inference.onnx_export import convert_to_onnx, create_session
from attnrl.inference.onnx_metadata import create_metadata
from attnrl.networks.distributions import MASKED_LOGIT

# The input names, and the output names other than the attention maps.
RECURRENT_NAMES = ["observation", "state", "first"], ["logits", "value", "next_state"]
FEED_FORWARD_NAMES = ["observation"], ["logits", "value"]
SPACES_OVERRIDES = "env=gym env.id=space_envs:Spaces-v0 algo=ppo algo.reward_scale=1"


def perturb_statistics_and_biases(network):
    """With their initial values, a layer that the export omits could be the identity."""
    for name, tensor in network.state_dict().items():
        if name.endswith(("mean", "var", "bias")):
            tensor.add_(torch.rand_like(tensor) / 4)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("overrides", "names", "map_names"),
    [
        ("env=catch env.frame_stack=2 attention=dam", RECURRENT_NAMES, ["channels", "regions"]),
        ("env=catch model=branch_cnn attention=branch algo=dqn algo.duelling=true", RECURRENT_NAMES, ["value"]),
        ("env=catch model=dam_cnn attention=mask attention.memory=false", FEED_FORWARD_NAMES, ["policy", "value"]),
        ("env=gym model=conv1d_lstm model.batch_norm=true algo=dqn", RECURRENT_NAMES, []),
        (f"{PQN_OVERRIDES} model.memory=gru", RECURRENT_NAMES, ["channels", "regions"]),
        (
            "env=catch attention=vam attention.heads=2 model.memory=transformer model.memory_steps=4",
            RECURRENT_NAMES,
            ["regions", "time"],
        ),
        (CUSTOM_CORE_OVERRIDES, RECURRENT_NAMES, ["channels", "regions"]),
        (
            f"{SPACES_OVERRIDES} env.frame_size=44 env.frame_stack=2 "
            "+env.options={observation:image_and_vector,action:multi_discrete,mask:info}",
            ([*RECURRENT_NAMES[0], "vector", "action_mask"], RECURRENT_NAMES[1]),
            ["channels", "regions"],
        ),
        (
            f"{SPACES_OVERRIDES} attention=ff +env.options={{observation:grid_and_text,action:box}}",
            (["observation", "vector"], FEED_FORWARD_NAMES[1]),
            [],
        ),
    ],
)
def test_the_onnx_model_matches_the_agent(tmp_path, overrides, names, map_names):
    export.main(save_run(tmp_path, overrides, modify_network=perturb_statistics_and_biases), None)
    model = (tmp_path / "policy.onnx").read_bytes()
    session = create_session(model)
    input_names, output_names = names
    output_names = [*output_names, *(f"attention_{name}" for name in map_names)]
    assert [node.name for node in session.get_inputs()] == input_names
    assert [node.name for node in session.get_outputs()] == output_names

    agent = attnrl.load(tmp_path)
    state = np.ones((5, agent.network.core.state_size), np.float32)  # `episode_start` must reset it
    episode_start = np.ones(5, bool)
    with agent.games(5) as envs:
        for _ in range(12):
            main, vector, invalid_actions = agent.spec.unpack_observations(envs.observations)
            values = {"observation": main, "state": state, "first": episode_start, "vector": vector}
            if invalid_actions is not None:
                values["action_mask"] = ~invalid_actions
            inputs = {name: values[name] for name in input_names}
            actual = dict(zip(output_names, session.run(None, inputs), strict=True))
            output = agent.act(envs.observations)
            expected = {f"attention_{name}": weights for name, weights in output.attention.items()}
            for name, values in (expected | {"logits": output.logits, "value": output.value}).items():
                np.testing.assert_allclose(actual[name], values, atol=1e-4, rtol=1e-4)
            state = actual.get("next_state")
            episode_start = envs.step(output.action).ended
            agent.reset(episode_start)

    metadata = json.loads(session.get_modelmeta().custom_metadata_map["attnrl"])
    assert metadata["actions"] == list(agent.spec.action_names)
    assert metadata["logits"] == ("q_values" if agent.config.algo.learns_q_values else "policy")
    assert not any(str(path).encode() in model for path in (tmp_path, support.TESTS_DIRECTORY.parent, sys.prefix))
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("discrete", {"kind": "discrete", "shape": [], "choice_counts": [3], "offset": [-1]}),
        ("multi_discrete", {"kind": "multi_discrete", "shape": [2], "choice_counts": [2, 3], "offset": [0, 5]}),
        (
            "box",
            {
                "kind": "continuous",
                "shape": [2],
                "offset": [2, 0],
                "scale": [2, 1],
                "low": [0, None],
                "high": [4, None],
            },
        ),
    ],
)
def test_the_metadata_describes_the_entries_and_the_actions(tmp_path, action, expected):
    run_path = save_run(tmp_path, SPACES_OVERRIDES, f"+env.options={{observation:grid_and_text,action:{action}}}")
    metadata = json.loads(json.dumps(create_metadata(attnrl.load(run_path)), allow_nan=False))
    assert metadata["action_space"] == expected
    assert metadata["observation"] == {
        "frame_shape": [3, 5, 5],
        "frame_stack": 1,
        "dtype": "float32",
        "is_resized": False,
        "vector_entries": [{"key": "heading", "size": 4}],
    }


def test_masked_logits_do_not_widen_the_tolerance():
    with pytest.raises(UserError, match=r"by 0\.5"):
        onnx_export._compare_output("logits", np.float32([MASKED_LOGIT, 1]), np.float32([MASKED_LOGIT, 1.5]), 0)


@pytest.mark.integration
def test_a_model_that_fails_verification_is_not_written(tmp_path, monkeypatch):
    def convert_and_perturb(agent):
        model = convert_to_onnx(agent)
        perturb_statistics_and_biases(agent.network)
        return model

    monkeypatch.setattr(onnx_export, "convert_to_onnx", convert_and_perturb)
    with pytest.raises(UserError, match="differs from PyTorch's"):
        export.main(save_run(tmp_path, "env=gym"), None)
    assert not list(tmp_path.glob("*policy*"))


def test_the_output_path_cannot_be_a_checkpoint(tmp_path):
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        export.main(tmp_path, tmp_path / "checkpoints/last.ckpt")
