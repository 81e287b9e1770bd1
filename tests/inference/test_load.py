import inspect

import numpy as np
import pytest
import torch
from saved_agents import BRIGHT_SQUARE_OVERRIDES, CUSTOM_CORE_OVERRIDES, save_run, set_bright_square_policy
from space_envs import ACTION_SPACES

import attnrl
from attnrl.errors import UserError
from attnrl.storage import checkpoints

SPACES_OVERRIDES = "env=gym env.id=space_envs:Spaces-v0 algo.reward_scale=1"


@pytest.fixture
def run_path(tmp_path):
    return save_run(tmp_path, "env=catch")


def create_observations(batch_size):
    return np.random.default_rng(0).integers(256, size=(batch_size, 1, 60, 60))


def test_a_loaded_agent_uses_the_saved_weights(tmp_path):
    agent = attnrl.load(str(save_run(tmp_path, BRIGHT_SQUARE_OVERRIDES, modify_network=set_bright_square_policy)))
    with agent.games(8) as envs:
        for _ in range(3):
            step = envs.step(agent.act(envs.observations).action)
            agent.reset(step.ended)
            assert step.reward.all()


def test_the_signature_of_load_can_be_inspected():
    assert list(inspect.signature(attnrl.load).parameters) == ["run", "seed"]


def test_act_accepts_one_observation_or_a_batch(run_path):
    single = attnrl.load(run_path).act(create_observations(3)[0])
    batch = attnrl.load(run_path).act(create_observations(3))
    assert {name: weights.shape for name, weights in single.attention.items()} == {"channels": (64,), "regions": (4, 4)}
    assert (single.action.shape, batch.action.shape, batch.attention["regions"].shape) == ((), (3,), (3, 4, 4))
    assert single.logits == pytest.approx(batch.logits[0], abs=1e-6)
    assert batch.probabilities.sum(1) == pytest.approx(1)


@pytest.mark.parametrize("overrides", ["env=catch", CUSTOM_CORE_OVERRIDES])
def test_the_recurrent_state_persists_until_reset(tmp_path, overrides):
    agent = attnrl.load(save_run(tmp_path, overrides))
    observations = create_observations(2)
    initial_values = agent.act(observations).value
    agent.reset([True, False])
    assert agent.get_recurrent_state().any(1).tolist() == [False, True]
    assert (agent.act(observations).value == initial_values).tolist() == [True, False]
    agent.reset()
    assert (agent.act(observations).value == initial_values).all()


def test_the_seed_determines_the_actions(run_path):
    actions = [attnrl.load(run_path, seed).act(create_observations(20)).action.tolist() for seed in (0, 0, 1)]
    assert actions[0] == actions[1] != actions[2]


@pytest.mark.parametrize("algorithm", ["dqn", "pqn"])
def test_a_q_learner_is_epsilon_greedy(tmp_path, algorithm):
    output = attnrl.load(save_run(tmp_path, f"env=gym algo={algorithm} eval.epsilon=0.1")).act([0.1, 0.2, 0.3, 0.4])
    assert output.probabilities[output.logits.argmax()] == pytest.approx(0.95)
    assert output.value == output.logits.max()


@pytest.mark.parametrize(
    ("overrides", "choice_counts"),
    [("algo=dqn eval.epsilon=0.3", [3]), ("algo=ppo +env.options.action=multi_discrete", [2, 3])],
)
def test_probabilities_match_the_frequencies_of_the_valid_actions(tmp_path, overrides, choice_counts):
    agent = attnrl.load(save_run(tmp_path, SPACES_OVERRIDES, overrides, "+env.options.mask=info"))
    with agent.games(20) as envs:
        invalid_actions = agent.spec.unpack_observations(envs.observations).invalid_actions
        index = invalid_actions.sum(1).argmax()
        output = agent.act(envs.observations[[index] * 4000])
    columns = output.action.reshape(4000, -1).T
    counts = [np.bincount(column, minlength=count) for column, count in zip(columns, choice_counts, strict=True)]
    assert output.probabilities[0] == pytest.approx(np.concatenate(counts) / 4000, abs=0.03)
    assert output.probabilities[0, invalid_actions[index]].tolist() == [0] * len(choice_counts)


@pytest.mark.parametrize("action", ["discrete", "multi_discrete", "multi_binary", "box"])
def test_actions_convert_to_the_env_s_own_space(tmp_path, action):
    agent = attnrl.load(save_run(tmp_path, SPACES_OVERRIDES, f"algo=ppo +env.options.action={action}"))
    with agent.games(30) as envs:
        output = agent.act(envs.observations)
        single = agent.act(envs.observations[0])
        envs.step(output.action)
    assert all(env_action in ACTION_SPACES[action] for env_action in agent.to_env_action(output.action))
    assert agent.to_env_action(single.action) in ACTION_SPACES[action]
    assert (output.probabilities is None) == (action == "box")
    if action == "box":  # bounded to [0, 4], and unbounded
        assert agent.to_env_action([[0.5, 7], [-3, -7]]).tolist() == [[3, 7], [0, -7]]


def test_loading_preserves_the_global_torch_generator(run_path):
    expected_state = torch.get_rng_state()
    attnrl.load(run_path)
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_a_relative_checkpoint_path_resolves_to_its_run_directory(run_path, monkeypatch):
    monkeypatch.chdir(run_path / "checkpoints")
    assert attnrl.load("last.ckpt").get_output_path("policy", ".onnx") == run_path / "policy-last.onnx"


def test_an_invalid_observation_shape_is_rejected(run_path):
    with pytest.raises(ValueError, match=r"shape \(1, 60, 60\)"):
        attnrl.load(run_path).act(np.zeros((210, 160, 3)))


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "does not exist"), ("checkpoints", "is not a run"), ("config.yaml", "not a checkpoint")],
)
def test_an_invalid_path_is_rejected(run_path, name, message):
    with pytest.raises(UserError, match=message):
        attnrl.load(run_path / name)


def test_mismatched_weights_give_a_one_line_error(run_path):
    checkpoint_path = run_path / "checkpoints/last.ckpt"
    checkpoint = checkpoints.load_checkpoint(checkpoint_path)
    checkpoint["config"]["model"]["hidden_size"] = 8
    checkpoints.save_checkpoint(checkpoint_path, checkpoint)
    with pytest.raises(UserError, match=r"\A.*do not match.*\Z"):
        attnrl.load(run_path)


def test_a_run_without_a_checkpoint_is_rejected(run_path):
    (run_path / "checkpoints/last.ckpt").unlink()
    with pytest.raises(UserError, match="has no checkpoint"):
        attnrl.load(run_path)
