"""The hyperparameter names of Stable-Baselines3 and CleanRL."""

import pytest
from lifecycle import call_cli
from support import TESTS_DIRECTORY, compose_settings

from attnrl.config.external_names import EXTERNAL_NAMES
from attnrl.config.identity import flatten_settings


def format_names(names):
    return ", ".join(f"`{name}`" for name in names)


def format_row(entry):
    cells = format_names(entry.baselines3_names), format_names(entry.cleanrl_names)
    return f"| {' | '.join(cells)} | {f'`{entry.key}`' if entry.key else 'None'} | {entry.note} |".replace("  ", " ")


def test_the_manual_has_the_same_table():
    manual = (TESTS_DIRECTORY.parent / "docs/configuration.md").read_text()
    table = manual.split("| Stable-Baselines3 | CleanRL |")[1].split("\n\n")[0]
    assert table.splitlines()[2:] == list(map(format_row, EXTERNAL_NAMES))


def test_each_suggested_key_exists():
    keys = {key for algo in ("ppo", "dqn") for key in flatten_settings(compose_settings(f"algo={algo}"))}
    assert {entry.key for entry in EXTERNAL_NAMES} - keys == {None}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("algo.ent_coef=0.1", "Unknown key algo.ent_coef. Did you mean algo.entropy_weight?"),
        ("learning_rate=0.1", "Unknown key learning_rate. Did you mean optimizer.lr?"),
        ("--num-envs=8", "Did you mean algo.envs_per_worker?"),
        ("--num-envs 8", "Unknown flag --num-envs. Did you mean algo.envs_per_worker?"),
        ("algo=ppo algo.batch_size=64", "Did you mean algo.minibatches? A count"),
        ("batch_size=64", "Or did you mean algo.batch_size?"),
        ("algo.vf_coef=0.5", "halve CleanRL's"),
        ("algo=ppo algo.target_kl=0.1", "It has no equivalent."),
    ],
)
def test_an_external_name_suggests_the_key(working_directory, arguments, expected):
    message = call_cli("train", *arguments.split())
    assert expected in message
    assert "\n" not in message
