"""The ids of the benchmark packages, and the screens of symbolic grids."""

import sys

import gymnasium
import numpy as np
import pytest
from batch_envs import record_trajectory

from attnrl.config.schema import EnvConfig
from attnrl.envs import make_vector_env
from attnrl.errors import UserError


@pytest.mark.parametrize(
    ("env_id", "input_shape"),
    [
        ("MinAtar/Breakout-v1", (4, 10, 10)),
        ("minatar:MinAtar/Freeway", (7, 10, 10)),
        ("MiniGrid-DoorKey-5x5-v0", (3, 7, 7)),
        ("minigrid:MiniGrid-Empty-5x5-v0", (3, 7, 7)),
        ("popgym-RepeatPreviousEasy-v0", (4,)),
    ],
)
def test_benchmark_ids_work_with_or_without_their_module_and_are_seeded(env_id, input_shape):
    results = []
    for _ in range(2):
        with make_vector_env(EnvConfig(id=env_id), [2]) as envs:
            results.append(record_trajectory(envs, 60))
    assert envs.spec.input_shape == input_shape
    np.testing.assert_equal(*results)


def test_a_missing_benchmark_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "popgym", None)
    with pytest.raises(UserError, match="pip install popgym"):
        make_vector_env(EnvConfig(id="popgym-BattleshipEasy-v0"), [0])


def test_each_cell_value_of_a_grid_has_its_own_constant_color():
    with make_vector_env(EnvConfig(id="MinAtar/SpaceInvaders-v1"), [2, 4], render=True) as envs:
        records = record_trajectory(envs, 60, render=True)
    screens = np.array([record["screens"] for record in records])
    assert screens.shape[2:] == (250, 250, 3)
    cells = np.array([record["observations"] for record in records]).transpose(0, 1, 3, 4, 2).reshape(-1, 6)
    pairs = np.unique(np.hstack([cells, screens[:, :, 12::25, 12::25].reshape(-1, 3)]), axis=0)
    assert len(pairs) == len(np.unique(pairs[:, :6], axis=0)) == len(np.unique(pairs[:, 6:], axis=0)) > 4
    assert not pairs[0].any() and screens[:, :, ::25].all() and screens[:, :, :, ::25].all()


def test_minigrid_is_drawn_as_its_own_view_along_the_axes_of_the_observation():
    with make_vector_env(EnvConfig(id="minigrid:MiniGrid-DoorKey-5x5-v0"), [2], render=True) as envs:
        screen = envs.render()[0]
        is_unseen = envs.spec.unpack_observations(envs.observations).main[0, 0] == 0
    reference = gymnasium.make("MiniGrid-DoorKey-5x5-v0")
    reference.reset(seed=2)
    np.testing.assert_equal(screen, reference.unwrapped.get_pov_render(36).transpose(1, 0, 2))
    np.testing.assert_equal(~screen[18::36, 18::36].any(-1), is_unseen)


def test_another_encoding_of_minigrid_is_drawn_as_colored_cells():
    cfg = EnvConfig(id="MiniGrid-DoorKey-5x5-v0", wrappers=[{"_target_": "minigrid.wrappers.FullyObsWrapper"}])
    with make_vector_env(cfg, [2], render=True) as envs:
        colors = envs.render()[0, 25::51, 25::51]
    assert colors.shape == (5, 5, 3)
    assert len(np.unique(colors.reshape(-1, 3), axis=0)) == 6  # floor, wall, door, key, goal and agent


@pytest.mark.parametrize("native_vector", [True, False])
def test_an_env_may_draw_its_own_observation(native_vector):
    with make_vector_env(EnvConfig(id="attnrl/CuedSearch-v0", native_vector=native_vector), [2], render=True) as envs:
        reference = gymnasium.make("attnrl/CuedSearch-v0", render_mode="rgb_array")
        reference.reset(seed=2)
        np.testing.assert_equal(envs.render()[0], reference.render())
        assert envs.target_regions.shape == (1, 4, 4)
