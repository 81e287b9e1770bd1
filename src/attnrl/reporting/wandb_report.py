"""A report in W&B: a summary run with its tables, figures and videos, and a W&B Report with the runs' curves."""

import io
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

import wandb
import wandb_workspaces.reports.v2 as wr
from PIL import Image
from wandb_workspaces import expr

from attnrl.analysis.references import get_metric_title
from attnrl.analysis.study import Suite
from attnrl.errors import UserError
from attnrl.loggers.wandb_client import TRAINING_JOB_TYPE, start_wandb_run
from attnrl.loggers.wandb_content import EVAL_CURVE_KEY, get_video_path
from attnrl.loggers.wandb_settings import MAX_NAME_LENGTH, get_wandb_mode, validate_environment_variables, validate_name
from attnrl.reporting.formats import Table
from attnrl.reporting.report import Report, Section
from attnrl.storage.files import validate_contained, write_text

log = logging.getLogger(__name__)


_MAX_COLUMN_COUNT = 4
# In the units of W&B's panel grid.
_GRID_WIDTH = 24
_PANEL_HEIGHT = 9


class _Video(NamedTuple):
    key: str  # in the summary run
    title: str
    path: Path


def publish_report(report: Report, output_path: Path) -> str:
    """Return a message for the user. The server is contacted only if WANDB_MODE is online."""
    if not report.sections:
        raise UserError("No run has finished, so there is nothing to log to W&B. Try again when one has.")
    validate_environment_variables()
    project = _get_logger_setting(report, "project")
    entity = _get_logger_setting(report, "entity")
    try:
        name = f"report: {report.title}"
        with start_wandb_run(None, project, entity=entity, dir=output_path, job_type="report", name=name) as run:
            run.log(_create_media(report))
            # Without an entity the library would ask the server for one, even offline.
            wandb_report = _create_wandb_report(report, run.project, run.entity or "offline", run.id)
        specification = wandb_report._to_model().model_dump_json(by_alias=True, exclude_none=True)
        write_text(output_path / "wandb-report.json", specification)
        if get_wandb_mode(None) == "online":
            return f"W&B Report: {wandb_report.save().url}\nIf curves are missing, upload the runs with `attnrl sync`."
    except Exception as error:
        raise UserError(
            f"The report is in {output_path}, but W&B failed: {' '.join(str(error).split())} "
            "Check `wandb login` and the network, or omit --wandb."
        ) from error
    return "W&B is not online, so nothing was sent. To publish the report, run this again with WANDB_MODE=online."


def _get_logger_setting(report: Report, name: str) -> str | None:
    """Return one value of `logger.NAME` for all runs, since a W&B Report shows the curves of one project."""
    key = f"logger.{name}"
    values = sorted({run.settings.get(key, "null") for run in report.study.runs} - {"null"})
    if not values:
        return os.environ.get(f"WANDB_{name.upper()}")
    if len(values) > 1:
        log.warning("The runs have several values of %s. The W&B Report has curves only for %s.", key, values[0])
    validate_name(key, values[0])
    return values[0]


def _create_media(report: Report) -> dict[str, Any]:
    columns, rows = report.get_summary()
    media: dict[str, Any] = {"summary": wandb.Table([*columns], [[row.get(name) for name in columns] for row in rows])}
    for section in report.sections:
        for table in section.tables:
            media[section.get_path_stem(table)] = _to_wandb_table(table)
        for plot in section.plots:
            media[section.get_path_stem(plot)] = wandb.Image(Image.open(io.BytesIO(plot.png)), caption=plot.caption)
        for env_id in section.comparison.suite.env_ids:
            media |= {video.key: wandb.Video(video.path, video.title) for video in _find_videos(section, env_id)}
    if report.excluded_table.rows:
        media["tables/left-out"] = _to_wandb_table(report.excluded_table)
    return media


def _find_videos(section: Section, env_id: str) -> list[_Video]:
    """Return a video of each variant that has one. It is that of the lowest seed, so it is not selected by score."""
    suite = section.comparison.suite
    if suite.condition:
        return []
    videos = []
    for variant_index, variant in enumerate(suite.variants):
        for run in sorted(suite.get_runs(env_id, variant), key=lambda run: run.seed):
            if (path := get_video_path(run.directory, run.result["env_steps"])).is_file():
                validate_contained(run.directory.path, str(path.relative_to(run.directory.path)))
                key = f"videos{section.suffix}/env{suite.env_ids.index(env_id)}-variant{variant_index}"
                videos.append(_Video(key, f"{variant}, seed {run.seed}", path))
                break
    return videos


def _to_wandb_table(table: Table) -> Any:
    return wandb.Table(list(table.columns), [list(row) for row in table.rows])


def _create_wandb_report(report: Report, project: str, entity: str, summary_run_id: str) -> Any:
    """The verdicts of all sections come first, with the warnings that qualify them."""
    blocks: list[Any] = [wr.H1("Verdicts")]
    for section in report.sections:
        blocks.append(wr.H2(section.comparison.suite.title))
        blocks.append(_to_block(section.verdict_table) if section.verdict_table.rows else wr.P("There is no contrast."))
        blocks += map(wr.P, section.warnings)
    if report.excluded_table.rows:
        blocks.append(_to_block(report.excluded_table))
    for section in report.sections:
        suite = section.comparison.suite
        blocks.append(wr.H1(suite.title))
        if not suite.condition:  # a condition has the same runs as its training section
            for env_id in suite.env_ids:
                blocks.append(wr.H2(suite.get_env_title(env_id)))
                if videos := _find_videos(section, env_id):
                    blocks.append(_create_video_grid(videos, project, summary_run_id))
                blocks.append(_create_curve_grid(suite, env_id, project))
        blocks += [_to_block(table) for table in section.tables if table is not section.verdict_table]
    return wr.Report(project=project, entity=entity, title=report.title[:MAX_NAME_LENGTH], blocks=blocks, width="fluid")


def _to_block(table: Table) -> Any:
    return wr.MarkdownBlock(table.to_markdown())


def _create_video_grid(videos: list[_Video], project: str, summary_run_id: str) -> Any:
    """The videos are the summary run's, because one panel over the training runs would need them at one step."""
    run_set = wr.Runset(project=project, name="videos", filters=[expr.Metric("ID") == summary_run_id])
    panels: list[Any] = [
        wr.MediaBrowser(title=video.title, media_keys=[video.key], num_columns=1, layout=layout)
        for video, layout in zip(videos, _create_layouts(len(videos)), strict=True)
    ]
    return wr.PanelGrid(runsets=[run_set], panels=panels, hide_run_sets=True)


def _create_layouts(panel_count: int) -> list[Any]:
    """Return the positions of panels that fill each row from the left."""
    column_count = min(panel_count, _MAX_COLUMN_COUNT)
    width = _GRID_WIDTH // column_count
    return [
        wr.Layout(x=index % column_count * width, y=index // column_count * _PANEL_HEIGHT, w=width, h=_PANEL_HEIGHT)
        for index in range(panel_count)
    ]


def _create_curve_grid(suite: Suite, env_id: str, project: str) -> Any:
    """The filters select the report's runs, and the replacement that `attnrl sync` may later create for one."""
    run_sets = [
        wr.Runset(
            project=project,
            name=variant,
            filters=expr.And(
                expr.Config("run_id").isin([run.result["id"] for run in runs]),
                expr.Metric("JobType") == TRAINING_JOB_TYPE,
            ),
            groupby=["config.variant"],
        )
        for variant in suite.variants
        if (runs := suite.get_runs(env_id, variant))
    ]
    plots = [("env_steps", "score", "Score"), ("seconds", "score", "Score over time")]
    if any(run.eval_curve for run in suite.runs):
        plots.append(("env_steps", EVAL_CURVE_KEY, "Evaluation score"))
    logged_metrics = [name for name in suite.extra_metrics if any(name in run.curves for run in suite.runs)]
    plots += [("env_steps", f"game_{name}", get_metric_title(name)) for name in logged_metrics]
    panels: list[Any] = [
        wr.LinePlot(
            title=title,
            x=x_metric,
            y=[y_metric],
            groupby_aggfunc="mean",
            groupby_rangefunc="stderr",
            max_runs_to_show=len(suite.runs),  # the default is 10 groups
            layout=layout,
        )
        for (x_metric, y_metric, title), layout in zip(plots, _create_layouts(len(plots)), strict=True)
    ]
    return wr.PanelGrid(runsets=run_sets, panels=panels)
