"""Defaults, presets and run directory names."""

from dataclasses import asdict

import pytest
from hydra import compose, initialize_config_module
from support import build_config, compose_settings

from attnrl.config.identity import to_directory_name
from attnrl.config.parsing import parse_config
from attnrl.config.topology import get_worker_thread_count
from attnrl.runtime import hardware
from attnrl.sweeps import composition
from attnrl.sweeps.overrides import normalize_override
from attnrl.training.resolution import resolve_config
from attnrl.training.validation import validate_config


@pytest.mark.parametrize(
    ("overrides", "model", "attention"),
    [
        ("env.id=Pong", "nature", "dam"),
        ("env=gym env.id=CartPole-v1", "mlp", "none"),
        ("env=gym attention=ff model=lstm", "lstm", "none"),
    ],
)
def test_auto_is_resolved_from_the_observation_space(overrides, model, attention):
    cfg = build_config(overrides)
    assert (cfg.model.name, cfg.attention.name) == (model, attention)
    assert parse_config(asdict(cfg)) == cfg


def test_auto_keeps_the_users_values_and_equals_the_named_option():
    auto = build_config("env=catch model.hidden_size=9 attention.score_width=7")
    assert auto == build_config("env=catch model=nature attention=dam model.hidden_size=9 attention.score_width=7")


@pytest.mark.parametrize("env", ["atari", "gym"])
@pytest.mark.parametrize("algo", ["a3c", "a2c", "ppo", "pqn", "dqn"])
def test_the_resolved_config_does_not_depend_on_the_core_count(algo, env):
    configs = [
        asdict(build_config(f"env={env} algo={algo} trainer.cores={core_count}")) for core_count in (1, 2, 8, 64)
    ]
    assert [resolved["trainer"].pop("cores") for resolved in configs] == [1, 2, 8, 64]
    assert configs == [configs[0]] * 4


@pytest.mark.parametrize(
    ("overrides", "thread_counts"),
    [("algo=a3c", [1, 1, 4, 8]), ("algo=ppo", [1, 2, 8, 16]), ("algo=a2c algo.workers=3", [3, 3, 3, 3])],
)
def test_spare_cores_become_threads(overrides, thread_counts):
    configs = [build_config(overrides, f"trainer.cores={core_count}") for core_count in (1, 2, 8, 64)]
    assert [get_worker_thread_count(cfg) for cfg in configs] == thread_counts


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [("", False), ("algo.workers=3", True), ("algo=a2c algo.workers=8", False), ("experiment=ling2020", False)],
)
def test_staleness_is_corrected_with_more_than_two_a3c_workers(overrides, expected):
    assert build_config(overrides).algo.staleness_correction is expected


def test_a3c_divides_at_most_32_envs_among_its_workers():
    configs = [build_config(f"env=recall algo.workers={worker_count}") for worker_count in (0, 2, 4, 8, 12, 16, 64)]
    assert [cfg.algo.envs_per_worker for cfg in configs] == [8, 8, 8, 4, 2, 2, 1]


@pytest.mark.parametrize(
    ("has_native_bf16", "env", "precision"), [(1, "catch", "bf16"), (0, "catch", "fp32"), (1, "gym", "fp32")]
)
def test_bf16_is_for_images_on_a_cpu_that_has_it(monkeypatch, has_native_bf16, env, precision):
    monkeypatch.setattr(hardware, "has_native_bf16", lambda: has_native_bf16)
    assert build_config(f"env={env}").precision == precision


@pytest.mark.parametrize(
    ("overrides", "scale"),
    [
        ("env.id=Pong", 1),
        ("env=catch", 1),
        ("env=gym", 0.1),
        ("env=gym env.id=MountainCar-v0", 0.01),
        ("env=gym algo=dqn", 1),
    ],
)
def test_large_returns_are_scaled_down_for_actor_critics(overrides, scale):
    assert build_config(overrides).algo.reward_scale == scale


def test_ling2020_has_the_published_hyperparameters():
    cfg = build_config("experiment=ling2020")
    algo = cfg.algo
    attention = cfg.attention
    optimizer = cfg.optimizer
    assert (algo.workers, algo.envs_per_worker, algo.rollout_steps, algo.gamma, algo.gae_lambda) == (12, 1, 20, 0.99, 1)
    assert (optimizer.lr, optimizer.decay_steps, optimizer.betas, optimizer.eps) == (1e-3, None, [0.9, 0.99], 1e-3)
    assert not any([attention.rescale_channels, attention.position_code, attention.layer_norm, cfg.model.centre_inputs])
    assert (attention.pooling_width, attention.weight_floor) == (1, 0)
    assert (cfg.total_steps, cfg.eval.rounds, cfg.eval.round_steps, cfg.eval.std_last) == (80_000_000, 3, 80_000, 50)


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=demo",
        "experiment=pong",
        "experiment=ling2020 attention=ff",
        "experiment=ling2020 attention=ff algo=dqn",
        "experiment=ling2020 algo=ppo algo.envs_per_worker=4",
        "experiment=fukui",
        "experiment=chang2022 model=mlp",
    ],
)
def test_presets_are_valid_and_the_command_line_overrides_them(overrides):
    cfg = resolve_config(compose_settings(overrides, "optimizer.lr=0.123"))
    validate_config(cfg, on_this_host=False)
    assert cfg.optimizer.lr == 0.123 and cfg.study == overrides.split()[0].removeprefix("experiment=")


def test_the_lr_of_a_user_optimizer_file_overrides_the_algorithm_default(tmp_path):
    (tmp_path / "optimizer").mkdir()
    (tmp_path / "optimizer" / "slow.yaml").write_text("name: adam\nlr: 1e-5")
    assert build_config(f"hydra.searchpath=[file://{tmp_path}] optimizer=slow").optimizer.lr == 1e-5


def get_run_path(overrides):
    with initialize_config_module(composition.CONFIG_PACKAGE, version_base="1.3"):
        normalized = [normalize_override(override) for override in overrides.split()]
        return composition.resolve_hydra_key(compose("config", normalized, return_hydra_config=True), "hydra.run.dir")


@pytest.mark.parametrize(
    "overrides",
    [
        "attention=vam env.id=SpaceInvaders optimizer.lr=0.001",
        "optimizer.lr=1e-3 seed=1 env.id=space_invaders attention=vam",
        "attention=vam env.id=SPACEINVADERS ++optimizer.lr=.001 total_steps=5M logger=none trainer.cores=1",
    ],
)
def test_the_same_experiment_gets_the_same_run_path(overrides):
    assert get_run_path(overrides) == "outputs/default/attention=vam,env.id=space_invaders,optimizer.lr=0.001,seed=1"


def test_directory_names_are_unique_single_path_components():
    assert get_run_path("study=été env.id=ALE/Pong-v5") == "outputs/été/env.id=pong-v5,seed=1"
    names = [to_directory_name(text) for text in ("a/b", "a:b", "a_b", "..", "é" * 300 + "a", "é" * 300 + "b")]
    assert len(set(names)) == 6
    assert all("/" not in name and name[0] != "." and len(name.encode()) < 200 for name in names)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("total_steps=1e6", "total_steps=1000000"),
        ("total_steps=2.5M", "total_steps=2500000"),
        ("algo.replay_size=50k,1m", "algo.replay_size=50000,1000000"),
        ("study=1e6", "study='1e6'"),
        ("study=1.10,007,a1", "study='1.10','007',a1"),
        ("hydra.run.dir=my runs/café/a=b,c", "hydra.run.dir='my runs/café/a=b,c'"),
    ],
)
def test_overrides_are_normalized(override, expected):
    assert normalize_override(override) == expected
