"""Which runs form one variant, and its label."""

from itertools import product

import pytest
from synthetic_runs import create_synthetic_run

from attnrl.analysis.comparison import compare_variants
from attnrl.analysis.study import load_study

DAM = "attention=dam"
FF = "attention=ff"
MLP = "env=recall"
LSTM = "env=recall model=lstm"
A2C = "env=recall algo=a2c"
PQN = "env=recall algo=pqn"
CUSTOM_ALGORITHM = {"algo._target_": "custom.AWRConfig", "algo.options": {"temperature": 1.0}}
NAMED_ALGORITHM = CUSTOM_ALGORITHM | {"algo.name": "awr"}
RADAM = {"optimizer._target_": "torch.optim.RAdam"}
GRU = {"model.memory": "custom.GRUCore"}


def count_variant_runs(directory):
    study = load_study([directory])
    [suite] = study.suites
    assert not study.excluded_runs
    return {variant: len(runs) for variant, runs in suite.variants.items()}


@pytest.mark.parametrize(
    ("jobs", "expected_labels"),
    [
        ([DAM], ["dam"]),
        ([DAM, FF], ["ff", "dam"]),
        ([DAM, "algo=ppo"], ["a3c dam", "ppo dam"]),
        ([DAM, "optimizer.lr=3e-4"], ["dam lr=0.0003", "dam lr=0.0008"]),
        ([FF, "optimizer.lr=3e-4"], ["ff lr=0.0008", "dam lr=0.0003"]),  # the labels show the confound
        ([FF, DAM, "attention.layer_norm=true"], ["ff", "dam", "dam layer_norm=true"]),
        ([DAM, "precision=fp32", "precision=bf16"], ["dam precision=bf16", "dam precision=fp32"]),
        ([DAM, "attention=self", "attention=self attention.heads=1"], ["dam", "self", "self heads=1"]),
        ([MLP, LSTM], ["mlp", "lstm"]),
        ([A2C, PQN], ["a2c mlp", "pqn mlp"]),
        ([PQN, f"{PQN} model.layer_norm=false"], ["mlp", "mlp layer_norm=false"]),
        ([A2C, f"{A2C} model.layer_norm=false", PQN], ["a2c mlp", "a2c mlp layer_norm=false", "pqn mlp"]),
        ([A2C, f"{A2C} model.batch_norm=true"], ["mlp", "mlp batch_norm=true"]),
        ([A2C, "env=recall algo=dqn"], ["a2c mlp", "dqn mlp"]),
        ([DAM, "model.layer_norm=true"], ["dam", "dam layer_norm=true"]),
        (["algo=ppo", "algo=pqn"], ["ppo dam", "pqn dam"]),
        ([DAM, "optimizer=adam"], ["adam dam", "muon dam"]),
        (["algo=ppo", "algo=ppo algo.rollout_steps=4"], ["dam rollout_steps=4", "dam rollout_steps=32"]),
        ([A2C, f"{PQN} model.hidden_size=32"], ["a2c mlp hidden_size=64", "pqn mlp hidden_size=32"]),
    ],
)
def test_labels_contain_only_what_distinguishes_variants(tmp_path, jobs, expected_labels):
    for seed, overrides in enumerate(jobs):
        create_synthetic_run(tmp_path, overrides, seed, 1.0)
    assert list(count_variant_runs(tmp_path)) == expected_labels


@pytest.mark.parametrize(
    ("jobs", "expected_labels"),
    [
        ([(A2C, {}), (A2C, NAMED_ALGORITHM)], ["a2c mlp", "awr mlp"]),
        ([(A2C, {}), (A2C, CUSTOM_ALGORITHM)], ["AWR mlp", "a2c mlp"]),
        (
            [(A2C, {}), (A2C, NAMED_ALGORITHM), (A2C, NAMED_ALGORITHM | {"algo.options": {"temperature": 2.0}})],
            ["a2c mlp", "awr mlp temperature=1", "awr mlp temperature=2"],
        ),
        ([(MLP, {}), (MLP, RADAM)], ["RAdam mlp", "adam mlp"]),
        ([(f"{MLP} optimizer=rmsprop", {}), (MLP, RADAM)], ["RAdam mlp", "rmsprop mlp"]),
        (
            [(MLP, RADAM), (MLP, {"optimizer._target_": "custom:RAdam"})],
            ["mlp _target_=custom:RAdam", "mlp _target_=torch.optim.RAdam"],
        ),
        ([(LSTM, {}), (MLP, GRU)], ["lstm", "GRUCore"]),
        ([(MLP, GRU), (MLP, GRU | {"model.memory_options": {"depth": 2}})], ["GRUCore", "GRUCore depth=2"]),
        ([(DAM, {}), (DAM, GRU)], ["dam memory=lstm", "dam memory=custom.GRUCore"]),
    ],
)
def test_a_custom_class_is_not_labeled_as_the_option_that_it_overrides(tmp_path, jobs, expected_labels):
    for overrides, config_values in jobs:
        create_synthetic_run(tmp_path, overrides, 1, 1.0, config_values=config_values)
    assert list(count_variant_runs(tmp_path)) == expected_labels


def test_a_custom_core_is_in_no_planned_contrast(tmp_path):
    create_synthetic_run(tmp_path, MLP, 1, 1.0)
    create_synthetic_run(tmp_path, LSTM, 1, 1.0, config_values=GRU)
    [comparison] = compare_variants(load_study([tmp_path]), None)
    assert comparison.contrasts == [("GRUCore", "mlp")]


@pytest.mark.parametrize(
    ("overrides", "config_values", "expected_count"),
    [
        (DAM, {"algo.workers": 8}, 2),
        (DAM, {"optimizer.lr": 1.5e-3}, 2),
        (DAM, {"attention.pooling_width": 1}, 2),
        (DAM, {"env.screen_height": 210}, 2),  # preprocessing, and so the same protocol
        ("attention=none", {"attention.pooling_width": 1}, 1),  # not read
        ("algo=a2c", {"algo.workers": 8}, 1),  # threads
        (A2C, {"algo.workers": 8, "algo.asynchronous": True}, 2),
        (DAM, {"callbacks": {"best": {"_target_": "custom.BestScore", "monitor": "score"}}}, 1),
        (DAM, {"trainer.max_time": "00:01:00:00"}, 1),
        (DAM, {"contrasts": ["dam:ff"], "attention.control": "ff", "eval.every_steps": 100}, 1),
        (LSTM, {"env.native_vector": False}, 1),
        (LSTM, {"model.memory_steps": 4}, 1),  # only the transformer reads it
        (LSTM, {"env.action_masks": True}, 2),
        (LSTM, {"env.observation_keys": ["position"]}, 2),
    ],
)
def test_only_keys_that_affect_learning_split_a_variant(tmp_path, overrides, config_values, expected_count):
    create_synthetic_run(tmp_path, overrides, 1, 1.0)
    create_synthetic_run(tmp_path, overrides, 2, 1.0, config_values=config_values)
    assert len(count_variant_runs(tmp_path)) == expected_count


@pytest.mark.parametrize(
    ("overrides", "old_key", "expected_labels"),
    [
        (MLP, "model.layer_norm", {"mlp", "mlp layer_norm=false"}),
        ("algo=ppo", "algo.sequence_length", {"dam sequence_length=8", "dam sequence_length=32"}),
        ("algo=ppo", "algo.advantage_epsilon", {"dam"}),
    ],
)
def test_a_run_from_before_a_changed_default_is_another_variant(tmp_path, overrides, old_key, expected_labels):
    create_synthetic_run(tmp_path, overrides, 1, 1.0)
    old_run = create_synthetic_run(tmp_path, overrides, 2, 1.0)
    config = old_run.read_config()
    section, name = old_key.split(".")
    del config[section][name]
    old_run.write_config(config)
    assert count_variant_runs(tmp_path).keys() == expected_labels


@pytest.mark.parametrize("overrides", [MLP, A2C, f"{MLP} algo=dqn", "env=catch attention=none"])
def test_a_config_without_the_newer_keys_is_the_same_variant(tmp_path, overrides):
    create_synthetic_run(tmp_path, overrides, 1, 1.0, config_values={"model.layer_norm": False})  # the former default
    old_run = create_synthetic_run(tmp_path, overrides, 2, 1.0)
    config = old_run.read_config()
    newer_keys = {
        "env": "image_layout fire_on_reset screen_height observation_keys action_masks wrappers native_vector mode",
        "model": "memory_options layer_norm freeze_encoder memory_steps memory_heads parameter_count",
        "attention": "control equalize heads",
        "eval": "every_steps",
        "algo": "_target_ options asynchronous staleness_correction",
        "optimizer": "_target_ options schedule warmup_steps",
        "trainer": "max_time profiler",
    }
    for section, keys in newer_keys.items():
        for key in keys.split():
            del config[section][key]
    del config["init_from"], config["callbacks"], config["contrasts"]
    old_run.write_config(config)
    assert list(count_variant_runs(tmp_path).values()) == [2]


@pytest.mark.parametrize(
    ("path_templates", "expected_paths"),
    [
        (["source/seed={seed}"], ["source/seed=${seed}"]),
        (["v1/lr=0.2,seed={seed}/{seed}.ckpt"], ["v1/lr=0.2,seed=${seed}/${seed}.ckpt"]),
        (["source/seed=1"], ["source/seed=1"]),  # equal to the seed of one run only
        (["a/seed={seed}", "b/seed={seed}"], ["a/seed=${seed}", "b/seed=${seed}"]),
    ],
)
def test_init_from_paths_that_contain_the_seed_are_one_variant(tmp_path, path_templates, expected_paths):
    for seed in 1, 2, 12:
        create_synthetic_run(tmp_path, MLP, seed, 1.0)
        for template in path_templates:
            create_synthetic_run(tmp_path, MLP, seed, 1.0, config_values={"init_from": template.format(seed=seed)})
    assert count_variant_runs(tmp_path) == {"mlp": 3} | {f"mlp init_from={path}": 3 for path in expected_paths}


def test_init_from_paths_that_differ_in_another_number_are_not_pooled(tmp_path):
    for seed in 1, 2:
        create_synthetic_run(tmp_path, MLP, seed, 1.0, config_values={"init_from": f"source/seed={seed + 5}"})
    assert count_variant_runs(tmp_path) == {"mlp init_from=source/seed=6": 1, "mlp init_from=source/seed=7": 1}


def test_a_reward_scale_that_depends_on_the_environment_is_no_variant(tmp_path):
    for env_id in "CartPole-v1", "MountainCar-v0":
        for model in "mlp", "lstm":
            create_synthetic_run(tmp_path, f"env=gym env.id={env_id} model={model}", 1, 1.0)
    assert len({run.settings["algo.reward_scale"] for run in load_study([tmp_path]).runs}) == 2
    assert list(count_variant_runs(tmp_path)) == ["mlp", "lstm"]


@pytest.mark.parametrize(
    "override", ["precision=bf16", "algo.workers=77", "algo.reward_scale=0.5", "env.frame_stack=4"]
)
def test_one_override_of_an_automatic_default_is_a_variant(tmp_path, override):
    create_synthetic_run(tmp_path, MLP, 1, 1.0)
    create_synthetic_run(tmp_path, f"{MLP} {override}", 1, 1.0)
    assert f"mlp {override.split('.', 1)[-1]}" in count_variant_runs(tmp_path)


def test_preprocessing_that_depends_on_the_environment_is_no_variant(tmp_path):
    grid_values = {
        "env.frame_size": None,
        "env.frame_stack": 2,
        "env.action_masks": True,
        "env.observation_keys": ["a"],
    }
    for name in "ff", "dam":
        create_synthetic_run(tmp_path, f"env=catch attention={name}", 1, 1.0)
        create_synthetic_run(tmp_path, f"env=catch attention={name}", 1, 1.0, "Grid-v0", config_values=grid_values)
    assert count_variant_runs(tmp_path) == {"ff": 2, "dam": 2}


def test_the_widths_that_a_parameter_count_resolves_are_no_variant(tmp_path):
    for width, (overrides, env_id) in enumerate(product([FF, DAM], ["pong", "breakout"]), 100):
        values = {"model.parameter_count": 500_000, "model.hidden_size": width, "model.dense_size": 2 * width}
        create_synthetic_run(tmp_path, overrides, 1, 1.0, env_id, config_values=values)
    assert count_variant_runs(tmp_path) == {"ff": 2, "dam": 2}
    create_synthetic_run(tmp_path, DAM, 1, 1.0)
    assert count_variant_runs(tmp_path) == {"ff parameter_count=500000": 2, "dam": 1, "dam parameter_count=500000": 2}


def test_runs_of_different_code_are_not_pooled(tmp_path):
    for seed, digest in enumerate(["aaaa", "bbbb", "aaaa"]):
        create_synthetic_run(tmp_path, MLP, seed, 1.0, code={"custom_env": digest})
    assert count_variant_runs(tmp_path) == {"mlp custom_env=aaaa": 2, "mlp custom_env=bbbb": 1}
