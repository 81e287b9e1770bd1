"""The files that `attnrl report` writes."""

import csv
import re
import shutil
import subprocess
import sys
from html import escape
from itertools import product

import pytest
from PIL import Image
from support import train_run
from synthetic_runs import (
    add_synthetic_eval_curve,
    add_synthetic_evaluation,
    create_synthetic_run,
    get_early_stop_fields,
)

from attnrl.analysis.study import load_study
from attnrl.errors import UserError
from attnrl.reporting.console import write_report
from attnrl.reporting.report import build_report
from attnrl.reporting.status import print_status
from attnrl.reporting.tables import create_metric_tables

pytestmark = pytest.mark.integration

SPECIAL_CHARACTERS = r"=1+1 <script>$\frac$ | 50% & _x_ [a] \input{b} #~^"


def read_summary(output_directory, file_name="summary.csv"):
    with (output_directory / file_name).open(newline="") as file:
        return {(row["game"], row["variant"]): row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """In Breakout the random policy scores 1.7 and the human 30.5."""
    directory = tmp_path_factory.mktemp("study")
    for env_id, (name, score), seed in product(["breakout", "pong"], [("ff", 1.7), ("dam", 30.5)], [1, 2, 3]):
        run = create_synthetic_run(directory, f"attention={name}", seed, score + seed - 2, env_id)
        add_synthetic_eval_curve(run, [0, score])
        add_synthetic_evaluation(run, score / 2 + seed - 2, {"mode": 1})
        if (env_id, name) == ("pong", "dam") and seed > 1:
            (run.path / "pictures").mkdir()
            for step in 900, 1_000:
                Image.new("RGB", (8, 8)).save(run.path / "pictures" / f"step={step}.png")
    conditions = {"intact": {"mean": 20, "low": 19, "high": 21}, "most": {"mean": -15, "low": -17, "high": -13}}
    run.add_evaluation("faithfulness", {"env_steps": 9, "map": "regions", "share": 0.1, "conditions": conditions})
    add_synthetic_evaluation(run, 12.5, {"sticky_actions": 0.25}, episode_count=2, env_steps=9, std=2)
    (run.evaluation_directory / "eval-3.json").write_text("{")
    create_synthetic_run(directory, "attention=dam", 4, 1e6, "pong", status="failed", error=SPECIAL_CHARACTERS)
    write_report([directory], None, None, False)
    return directory


def test_summary_has_a_row_for_each_environment_and_variant(study_directory):
    rows = read_summary(study_directory / "report")
    assert list(rows) == list(product(["breakout", "pong"], ["ff", "dam"]))
    expected = {"seeds": 3, "mean": 30.5, "std": 1, "human_normalised": 1, "area": 30.5 * 0.505, "ms_per_step": 0.5}
    assert {name: float(rows["breakout", "dam"][name]) for name in expected} == pytest.approx(expected)
    assert float(rows["pong", "dam"]["max"]) == 31.5
    row = read_summary(study_directory / "report", "conditions.csv")["pong", "dam"]
    assert [row[name] for name in ("condition", "seeds", "mean", "drop")] == ["env.mode=1", "3", "15.25", "15.25"]


@pytest.mark.parametrize(
    ("table", "row"),
    [
        ("verdicts", "| dam against ff | better (p = 0.01) | better (p = 0.01) | 100% "),
        ("verdicts-eval1", "| dam against ff | better (p = 0.005) | 100% "),
        ("drop-eval1", "| dam | 1,000,000 | 15.2 ± 0.0 (3) | 15.2 ± 0.0 (3) |"),
        ("score", "| dam | 1,000,000 | 30.5 ± 0.6 (3) | 30.5 ± 0.6 (3) |"),
        ("score", "| Random |  | 1.7 | −20.7 |"),
        ("score", "| A3C+Attention (Fukui et al.) | not stated | – | 4.6 |"),
        ("score", "| DAM-A3C (Ling et al.) | 80,000,000 |"),
        ("differences", r"| dam − ff | Breakout | 28.8 \[26.5, 31.1\] | 14.5 \[13.4, 15.7\] |"),
        ("cost", "| dam | 452,007 | 0.500 |"),
        ("evaluations", r"| env.sticky\_actions=0.25 | 9 | 2 | 12.5 ± 2.0 |"),
        ("faithfulness", r"| regions, 10% | 9 | 20.0 \[19.0, 21.0\] | – | −15.0 \[−17.0, −13.0\] |"),
    ],
)
def test_a_table_has_the_expected_row(study_directory, table, row):
    assert row in (study_directory / "report" / "tables" / f"{table}.md").read_text()


def test_the_page_is_self_contained_and_each_figure_has_both_files(study_directory):
    page = (study_directory / "report" / "index.html").read_text()
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert re.findall(r"Attention of ([^\"]*)", page) == ["pong, dam, seed 2, step=1000"]
    assert escape(SPECIAL_CHARACTERS) in page
    figures = [
        "score-by-steps",
        "score-by-time",
        "evaluation-by-steps",
        "final-scores",
        "iqm",
        "profiles",
        "improvement",
    ]
    files = {f"{name}.{kind}" for name in figures for kind in ("png", "pdf")}
    assert {file.name for file in (study_directory / "report" / "figures").iterdir()} == files


def test_user_text_is_escaped_in_every_format(tmp_path):
    create_synthetic_run(
        tmp_path, "env=catch", 1, -1.0, SPECIAL_CHARACTERS, config_values={"attention.name": SPECIAL_CHARACTERS}
    )
    create_synthetic_run(
        tmp_path, "env=catch", 1, -1.0, SPECIAL_CHARACTERS, config_values={"attention.name": "[x]"}, episode_count=0
    )
    write_report([tmp_path], SPECIAL_CHARACTERS, output_directory := tmp_path / "out", False)
    assert "<script>" not in (output_directory / "index.html").read_text()
    assert read_summary(output_directory)["'" + SPECIAL_CHARACTERS, "'" + SPECIAL_CHARACTERS]["mean"] == "-1"
    assert r"=1+1 \<script\>\$\\frac\$ \| 50% \& \_x\_ \[a\]" in (output_directory / "tables" / "score.md").read_text()
    assert (
        r"50\% \& \_x\_ {[}a] \textbackslash{}input\{b\} \#" in (output_directory / "tables" / "score.tex").read_text()
    )
    if shutil.which("pdflatex"):
        tables = "".join(file.read_text() for file in (output_directory / "tables").glob("*.tex"))
        document = (
            r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}" + f"\n{tables}" + r"\end{document}"
        )
        (output_directory / "document.tex").write_text(document)
        subprocess.run(
            ["pdflatex", "-halt-on-error", "document.tex"], cwd=output_directory, check=True, stdin=subprocess.DEVNULL
        )


def test_a_caption_states_that_variants_are_omitted(tmp_path, monkeypatch):
    monkeypatch.setattr("attnrl.reporting.figures.MAX_PLOTTED_VARIANTS", 2)
    for size in 128, 64, 32:
        create_synthetic_run(
            tmp_path, "attention=dam", 1, 1.0, config_values={"model.hidden_size": size}, episode_count=0
        )
    [section] = build_report([tmp_path]).sections
    assert all("the first 2 of 3 variants" in plot.caption for plot in section.plots) and section.plots
    assert [row[0] for row in section.score_tables[0].rows[:3]] == [f"dam hidden_size={size}" for size in (32, 64, 128)]


def test_a_report_without_finished_runs_lists_them_and_deletes_only_its_previous_files(tmp_path, study_directory):
    shutil.copytree(study_directory / "report", output_directory := tmp_path / "report")
    (output_directory / "figures" / "user.pdf").touch()
    create_synthetic_run(tmp_path, "attention=dam", 1, 1.0, status="interrupted")
    script = "import sys; from attnrl.cli import main; main(); assert not {'torch', 'wandb'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, "report", tmp_path], check=True)
    assert "interrupted" in (output_directory / "index.html").read_text() and not read_summary(output_directory)
    assert [file.name for file in output_directory.glob("*/*")] == ["user.pdf"]
    assert not (output_directory / "conditions.csv").exists()


def test_invalid_input_raises_a_user_error(tmp_path):
    with pytest.raises(UserError, match="no runs in"):
        write_report([tmp_path], None, None, False)
    run = create_synthetic_run(tmp_path, "attention=dam", 1, 1.0, status="failed")
    with pytest.raises(UserError, match="Choose a directory with --out"):
        write_report([tmp_path], None, run.episodes_file, False)


def test_a_trained_q_learner_has_its_extra_metrics(tmp_path):
    overrides = "env=mountain_car algo=dqn algo.workers=0 algo.envs_per_worker=2 total_steps=1000"
    run = train_run(tmp_path / "run", overrides)
    build_report([run.path]).write_files(tmp_path)
    [row] = read_summary(tmp_path).values()
    for name in "mean_q", "true_return", "reached_flag":
        assert float(row[name]) == pytest.approx(run.read_result()["eval"]["means"][name])
        assert (tmp_path / "figures" / f"{name}-by-steps.pdf").exists()


def test_a_run_that_stopped_early_prevents_only_its_own_verdicts_in_every_output(tmp_path, capsys):
    for (rank, model), seed in product(enumerate(["mlp", "lstm", "conv1d_lstm"]), range(6)):
        fields = get_early_stop_fields(40_000) if (model, seed) == ("conv1d_lstm", 2) else {}
        create_synthetic_run(tmp_path, f"env=recall model={model}", seed, 10 * rank + seed, **fields)
    write_report([tmp_path], None, None, False, contrasts=["conv1d_lstm:lstm"])
    console_text = capsys.readouterr().out
    page = (tmp_path / "report" / "index.html").read_text()
    tables = {path.name: path.read_text().replace("\\", "") for path in (tmp_path / "report" / "tables").iterdir()}
    for text in console_text, page, tables["verdicts.md"], tables["verdicts.tex"]:
        assert text.count("no verdict (a run stopped early)") == 4
        assert text.count("better (p") == 2  # lstm against mlp
    for text in console_text, page:
        assert "conv1d_lstm on Recall-v0 stopped early: seed 2 at 40,000 of 100,000 steps" in text
    assert "conv1d_lstm" not in tables["differences.md"]
    assert "| conv1d_lstm | – |" in tables["aggregates.md"]
    assert "| conv1d_lstm | 40,000 to 100,000 | 22.5 ± 0.8 (6) |" in tables["score.md"]
    assert "| conv1d_lstm | 100,000 | 11.4 ± 0.5 (5) |" in tables["area.md"]
    assert [row["stopped_early"] for row in read_summary(tmp_path / "report").values()] == ["0", "0", "1"]


def test_a_run_that_max_time_stopped_is_reported_without_an_area(tmp_path, capsys):
    run = train_run(tmp_path / "run", "env=recall algo=a2c total_steps=10_000_000 trainer.max_time=00:00:00:01")
    [section] = build_report([run.path]).sections
    assert f"seed 1 at {run.read_result()['env_steps']:,} of 10,000,000 steps" in section.warnings[0]
    assert "area" not in section.comparison.suite.runs[0].final_metrics
    print_status([run.path])
    assert re.fullmatch(r"run +finished .* stopped early", capsys.readouterr().out.splitlines()[-1])


@pytest.mark.parametrize("fire_on_reset", [False, True])
def test_the_caption_of_the_reference_scores_names_a_protocol_difference(tmp_path, fire_on_reset):
    create_synthetic_run(tmp_path, "attention=dam", 1, 1.0, config_values={"env.fire_on_reset": fire_on_reset})
    [table] = create_metric_tables(load_study([tmp_path]).suites[0], "score")
    assert {"Random", "Human"} < {row[0] for row in table.rows}
    assert "no-op starts without FIRE" in table.caption
    assert ("differ from that protocol in env.fire_on_reset=true" in table.caption) == fire_on_reset
