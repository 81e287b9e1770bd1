"""Which pairs of variants a report tests."""

import subprocess
import sys
from dataclasses import asdict
from functools import partial
from itertools import product

import pytest
from support import build_config
from synthetic_runs import create_synthetic_run

from attnrl.analysis.comparison import compare_variants, plan_comparisons
from attnrl.analysis.study import load_study
from attnrl.errors import UserError
from attnrl.reporting.style import assign_line_styles

DAM = "attention=dam"
CUSTOM = {"attention.name": "custom", "attention._target_": "custom.Gate", "attention.options": {"width": 8}}
EQUALIZED = {"attention.equalize": True}


@pytest.fixture
def add_run(tmp_path):
    return partial(create_synthetic_run, tmp_path, seed=1, score=1.0, episode_count=0)


def list_contrasts(directory, **arguments):
    [comparison] = compare_variants(load_study([directory]), **arguments)
    return [":".join(contrast) for contrast in comparison.contrasts]


@pytest.mark.parametrize(
    ("group", "options", "expected"),
    [
        ("attention", "ff none uniform vam fam dam", "none:ff fam:none vam:uniform dam:vam uniform:ff"),
        ("attention", "none branch mask", "branch:none mask:none"),
        ("attention", "ff dam", "dam:ff"),
        ("attention", "ff uniform vam", "vam:uniform uniform:ff"),
        ("env=recall model", "mlp lstm gru transformer", "lstm:mlp gru:mlp transformer:mlp"),
        (
            "experiment=study_ablation attention",
            "ff none uniform vam fam dam",
            "none:ff fam:none vam:uniform dam:vam dam:ff",
        ),
        ("experiment=study_fukui attention", "none branch mask", "branch:none mask:none mask:branch"),
        ("experiment=chang2022 model", "mlp lstm conv1d_lstm", "lstm:mlp conv1d_lstm:lstm conv1d_lstm:mlp"),
    ],
)
def test_contrasts_are_the_declared_and_listed_ones_and_connect_all_variants(
    tmp_path, add_run, group, options, expected
):
    for option in options.split():
        add_run(f"{group}={option}")
    assert list_contrasts(tmp_path) == expected.split()


def test_runs_without_the_keys_have_the_controls_and_the_contrasts_of_the_papers(tmp_path, add_run):
    for name in "ff", "none", "uniform", "vam", "fam", "dam":
        run = add_run(f"attention={name}")
        config = run.read_config()
        del config["contrasts"], config["attention"]["control"]
        run.write_config(config)
    assert list_contrasts(tmp_path) == ["none:ff", "fam:none", "vam:uniform", "dam:vam", "dam:ff"]


def test_a_control_has_the_same_other_settings(tmp_path, add_run):
    for name, learning_rate, layer_norm in product(["vam", "dam"], [0.1, 0.2], [False, True]):
        add_run(f"attention={name}", config_values={"optimizer.lr": learning_rate, "attention.layer_norm": layer_norm})
    contrasts = [text.split(":") for text in list_contrasts(tmp_path)]
    assert len(contrasts) == 4
    assert all(control == treatment.replace("dam", "vam") for treatment, control in contrasts)


@pytest.mark.parametrize(("control", "treatment"), [("uniform", "dam"), ("vam", "self")])  # self has other `heads`
def test_an_attention_is_compared_under_the_same_algorithm(tmp_path, add_run, control, treatment):
    for algo, attention in product(["a3c", "ppo"], [control, treatment]):
        add_run(f"env=catch algo={algo} attention={attention}")
    expected = [f"ppo {control}:a3c {control}", f"a3c {treatment}:a3c {control}", f"ppo {treatment}:ppo {control}"]
    assert list_contrasts(tmp_path) == expected


def test_a_custom_attention_gets_its_control_although_it_sets_other_attention_keys(tmp_path, add_run):
    add_run("attention=ff")
    add_run("attention=uniform")
    add_run(DAM, config_values=CUSTOM | {"attention.control": "uniform", "attention.pooling_width": 2})
    assert list_contrasts(tmp_path) == ["custom:uniform", "uniform:ff"]


def test_an_equalized_run_is_only_the_control_of_its_own_variant(tmp_path, add_run):
    add_run("attention=ff")
    for overrides, values in product(["attention=vam", DAM], [{}, EQUALIZED]):
        add_run(overrides, config_values=values)
    assert list_contrasts(tmp_path) == ["dam:vam", "vam:vam equalized", "dam:dam equalized", "vam:ff"]
    styles = assign_line_styles(load_study([tmp_path]).runs)
    assert list(styles) == ["ff", "vam equalized", "vam", "dam equalized", "dam"]
    assert styles["dam equalized"] == (styles["dam"].color, "--")


@pytest.mark.parametrize(
    ("overrides", "values", "name"),
    [
        (DAM, CUSTOM, "custom"),
        ("env=recall model=transformer", {}, "transformer"),
    ],
)
def test_any_architecture_can_be_its_own_control(tmp_path, add_run, overrides, values, name):
    add_run(overrides, config_values=values | {"attention.control": None})
    add_run(overrides, config_values=values | {"attention.control": None} | EQUALIZED)
    assert list_contrasts(tmp_path) == [f"{name}:{name} equalized"]


def test_the_arguments_add_and_replace_contrasts(tmp_path, add_run):
    for overrides in "attention=ff", "attention=none", DAM, "algo=ppo":
        add_run(overrides)
    default = ["a3c none:a3c ff", "a3c dam:a3c ff", "ppo dam:a3c ff"]
    assert list_contrasts(tmp_path) == default
    added = list_contrasts(tmp_path, contrasts=["dam:none", "ppo dam:a3c dam", "dam:ff"])
    assert added == [*default, "a3c dam:a3c none", "ppo dam:a3c dam"]
    assert list_contrasts(tmp_path, contrasts=["ff:none"]) == ["a3c ff:a3c none", *default[1:]]
    assert "a3c dam:a3c none" in list_contrasts(tmp_path, listed_contrasts=["dam:none"])
    expected = ["a3c ff:ppo dam", "a3c none:ppo dam", "a3c dam:ppo dam", "a3c dam:a3c ff"]
    assert list_contrasts(tmp_path, baseline="ppo dam", contrasts=["dam:ff"]) == expected
    with pytest.raises(UserError, match="Did you mean ppo dam"):
        list_contrasts(tmp_path, baseline="ppo damm")


def test_a_name_may_contain_a_colon(tmp_path, add_run):
    for name in "a:b", "c:d":
        add_run(DAM, config_values={"attention.name": name})
    assert list_contrasts(tmp_path, contrasts=["a:b:c:d"]) == ["a:b:c:d"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("damm:ff", "unknown variant 'damm'. Did you mean dam"),
        ("dam:vam", "unknown variant 'vam'"),
        ("dam", "not of the form TREATMENT:CONTROL"),
        ("dam:ff", "no two variants"),
        ("ppo dam:ppo dam", "no two variants"),
    ],
)
def test_an_invalid_contrast_is_an_error_that_lists_the_variants(tmp_path, add_run, text, message):
    add_run("attention=ff")
    add_run("algo=ppo")
    with pytest.raises(UserError, match=f"{message}.* The variants are: 'a3c ff', 'ppo dam'"):
        list_contrasts(tmp_path, contrasts=[text])


@pytest.mark.parametrize("name", ["fff", "self_equalized"])
def test_a_stored_contrast_warns_only_of_an_unknown_name(tmp_path, add_run, caplog, name):
    add_run(DAM, config_values={"contrasts": ["dam:ff", "dam:self equalized", f"dam:{name}"]})
    assert list_contrasts(tmp_path) == []
    assert len(caplog.messages) == 1 and f"unknown variant '{name}'" in caplog.text


@pytest.mark.parametrize(
    ("key", "values", "expected_overrides"),
    [
        ("env.options", [{"count": 8}, {"count": 16}], [["env.options.count=8"], ["env.options.count=16"]]),
        ("env.wrappers", [[], [{"_target_": "a.B"}]], [[], ['env.wrappers=[{"_target_":"a.B"}]']]),
    ],
)
def test_each_swept_task_has_its_own_verdicts(tmp_path, add_run, key, values, expected_overrides):
    for (gain, value), (rank, name), seed in product(
        zip([0, 10], values, strict=True), enumerate(["ff", "dam"]), range(6)
    ):
        add_run(f"env=catch attention={name}", seed=seed, score=seed + gain * rank, config_values={key: value})
    comparisons = compare_variants(load_study([tmp_path]))
    assert [comparison.suite.protocol_overrides for comparison in comparisons] == expected_overrides
    outcomes = [comparison.verdicts[("dam", "ff"), "score"].outcome for comparison in comparisons]
    assert outcomes == ["not distinguishable", "better"]


def test_planned_contrasts_are_those_of_the_later_report(tmp_path, add_run):
    jobs = []
    for name, seed in product(["ff", "vam", "dam"], [1, 2]):
        run = add_run(f"attention={name}", seed=seed, config_values={"contrasts": ["dam:ff"]})
        jobs.append((run.read_config(), run.read_result()["variant"]))
    [planned] = plan_comparisons(jobs + jobs[:1])
    assert [":".join(contrast) for contrast in planned.contrasts] == list_contrasts(tmp_path) == ["dam:vam", "dam:ff"]
    assert [len(runs) for runs in planned.suite.run_groups.values()] == [2, 2, 2]


def test_a_strict_plan_rejects_an_unknown_name():
    config = asdict(build_config(DAM)) | {"contrasts": ["dam:fff"]}
    with pytest.raises(UserError, match="unknown variant 'fff'"):
        plan_comparisons([(config, "dam")], is_strict=True)


@pytest.mark.integration
def test_planning_imports_no_slow_library():
    script = "import sys, attnrl.analysis.comparison; assert not {'pandas', 'scipy.stats'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
