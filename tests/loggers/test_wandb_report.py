"""The summary run and the W&B Report, through the real W&B client against a mock server."""

import json

import pytest
from lifecycle import call_cli
from support import train_run
from synthetic_runs import create_synthetic_run
from wandb_server import ENTITY

from attnrl.errors import UserError
from attnrl.loggers.wandb_content import get_video_path
from attnrl.reporting.report import build_report
from attnrl.reporting.wandb_report import publish_report

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("wandb_server")]


@pytest.fixture(scope="module")
def dqn_run(tmp_path_factory):
    overrides = "env=mountain_car algo=dqn algo.workers=0 algo.envs_per_worker=2 total_steps=1000 logger.project=cars"
    overrides += " eval.every_steps=500 eval.max_steps=20"
    return train_run(tmp_path_factory.mktemp("study") / "run", overrides)


@pytest.fixture(scope="module")
def report(dqn_run):
    return build_report([dqn_run.path])


def get_panel_grid(specification):
    (panel_grid,) = (block["metadata"] for block in specification["blocks"] if block["type"] == "panel-grid")
    return panel_grid


def test_offline_mode_writes_a_summary_run_and_sends_nothing(wandb_server, report, tmp_path):
    assert "nothing was sent" in publish_report(report, tmp_path)
    (media_directory,) = tmp_path.glob("wandb/offline-run-*/files/media")
    assert len(list(media_directory.rglob("*.png"))) == len(report.sections[0].plots)
    assert len(list(media_directory.rglob("*.table.json"))) == len(report.sections[0].tables) + 1
    specification = json.loads((tmp_path / "wandb-report.json").read_text())["spec"]
    assert [run_set["name"] for run_set in get_panel_grid(specification)["runSets"]] == ["mlp"]
    assert wandb_server.request_count == 0


def test_the_saved_report_plots_metrics_of_the_synced_run(wandb_server, dqn_run, report, tmp_path, monkeypatch):
    assert call_cli("sync", str(dqn_run.path)) == 0
    training_run = wandb_server.get_run(dqn_run.read_result()["id"], "cars")
    monkeypatch.setenv("WANDB_MODE", "online")
    assert f"/{ENTITY}/cars/reports/" in publish_report(report, tmp_path)

    (summary_run,) = (run for run in wandb_server.runs.values() if run.fields["jobType"] == "report")
    assert summary_run.fields["state"] == "finished"
    assert sum(name.endswith(".png") for name in summary_run.files) == len(report.sections[0].plots)
    (saved_report,) = wandb_server.reports
    panel_grid = get_panel_grid(json.loads(saved_report["spec"]))
    (run_set,) = panel_grid["runSets"]
    filters = {(item["key"]["section"], item["key"]["name"]): item["value"] for item in run_set["filters"]["filters"]}
    assert filters == {
        ("config", "run_id"): [training_run.config["run_id"]],
        ("run", "jobType"): training_run.fields["jobType"],
    }
    panels = [panel["config"] for panel in panel_grid["panelBankSectionConfig"]["panels"]]
    plotted_metrics = {name for panel in panels for name in [panel["xAxis"], *panel["metrics"]]}
    assert (
        {"score", "game_mean_q", "eval_curve/mean"}
        < plotted_metrics
        <= {name for row in training_run.history for name in row}
    )


def test_the_report_opens_with_verdicts_and_shows_every_variant(wandb_server, tmp_path, monkeypatch):
    widths = range(1, 13)  # more variants than W&B plots by default
    run_ids = []
    for width in widths:
        for seed in (3, 2, 1):
            values = {"attention.score_width": width}
            run = create_synthetic_run(tmp_path / "study", "attention=dam", seed, width + seed, config_values=values)
            run_ids.append(run.read_result()["id"])
            if seed > 1:
                video_path = get_video_path(run, run.read_result()["env_steps"])
                video_path.parent.mkdir()
                video_path.write_text(f"width {width}, seed {seed}")
    monkeypatch.setattr("attnrl.reporting.report.render_plots", lambda *_: [])  # for speed
    report = build_report([tmp_path / "study"], contrasts=["dam score_width=12:dam score_width=1"])
    monkeypatch.setenv("WANDB_MODE", "online")
    publish_report(report, tmp_path)

    specification = json.loads(wandb_server.reports[0]["spec"])
    first_table = next(block for block in specification["blocks"] if block["type"] in ("markdown-block", "panel-grid"))
    assert first_table["content"].startswith("**Verdicts.**")
    assert "| Effect size |" in first_table["content"]
    video_grid, curve_grid = (block["metadata"] for block in specification["blocks"] if block["type"] == "panel-grid")

    (summary_run,) = wandb_server.runs.values()
    (run_filter,) = video_grid["runSets"][0]["filters"]["filters"]
    assert (run_filter["key"]["name"], run_filter["value"]) == ("name", summary_run.path.split("/")[-1])
    panels = video_grid["panelBankSectionConfig"]["panels"]
    videos = {
        panel["config"]["chartTitle"]: summary_run.files[summary_run.history[0][key]["path"]].decode()
        for panel in panels
        for key in panel["config"]["mediaKeys"]
    }
    assert videos == {f"dam score_width={width}, seed 2": f"width {width}, seed 2" for width in widths}
    positions = [(panel["layout"]["x"], panel["layout"]["y"]) for panel in panels]
    assert positions == [(x, y) for y in (0, 9, 18) for x in (0, 6, 12, 18)]

    run_sets = curve_grid["runSets"]
    assert len({run_set["id"] for run_set in run_sets if run_set["enabled"]}) == len(widths)
    selected_ids = [run_id for run_set in run_sets for run_id in run_set["filters"]["filters"][0]["value"]]
    assert sorted(selected_ids) == sorted(run_ids)
    assert all(panel["config"]["limit"] >= len(widths) for panel in curve_grid["panelBankSectionConfig"]["panels"])


def test_a_server_failure_is_a_user_error(wandb_server, report, tmp_path, monkeypatch):
    wandb_server.failing_path = ""
    wandb_server.failure_status = 401
    monkeypatch.setenv("WANDB_MODE", "online")
    with pytest.raises(UserError, match=r"W&B failed.*wandb login"):
        publish_report(report, tmp_path)
