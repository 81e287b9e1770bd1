"""What individual runs add to a report: additional evaluations, faithfulness tests and attention images."""

import io
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from PIL import Image

from attnrl.analysis.conditions import is_condition_result
from attnrl.analysis.evaluations import Evaluation, parse_evaluation_files, sort_numerically, warn_of_corrupt_file
from attnrl.analysis.runs import Run
from attnrl.analysis.study import Suite
from attnrl.reporting.formats import MISSING, Table, format_estimate, format_number

_MAX_IMAGE_COUNT = 24  # per suite
_MAX_IMAGE_SIZE = 1400, 1400
_CONDITION_TITLES = {
    "intact": "Intact",
    "uniform": "Uniform",
    "most": "Most occluded",
    "least": "Least occluded",
    "random": "Random occluded",
}


class AttentionImage(NamedTuple):
    caption: str
    png: bytes
    is_wide: bool


def create_evaluation_table(suite: Suite) -> Table:
    caption = (
        "From attnrl eval, under the training protocol or with other weights than the final ones: mean ± standard "
        "deviation over the episodes of one agent. No other table uses them."
    )
    columns = ["Run", "Protocol", "Steps", "Episodes", "Score"]
    rows = [
        [_describe_run(run), *_format_evaluation(evaluation)]
        for run in suite.runs
        for evaluation in run.evaluations
        if not is_condition_result(run, evaluation)
    ]
    return Table("evaluations", "Additional evaluations", caption, columns, rows, text_column_count=2)


def _format_evaluation(evaluation: Evaluation) -> list[str]:
    mean = evaluation.metrics["score"]
    score = f"{format_number(mean)} ± {format_number(evaluation.std, mean)}"
    protocol = " ".join(evaluation.condition) or "as in training"
    return [protocol, f"{evaluation.env_steps:,}", str(evaluation.episode_count), score]


def create_faithfulness_table(suite: Suite) -> Table:
    caption = (
        "Scores with the attention intact or made uniform, and with the most attended, least attended or random "
        "regions occluded. With a faithful map, occluding the most attended regions lowers the score most. The 95% "
        "intervals are over the episodes of one agent, and do not apply to other seeds."
    )
    columns = ["Run", "Map, fraction occluded", "Steps", *_CONDITION_TITLES.values()]
    rows = list(_read_rows(suite, "faithfulness", _format_faithfulness))
    return Table("faithfulness", "Faithfulness of the attention", caption, columns, rows, text_column_count=2)


def _format_faithfulness(evaluation: dict[str, Any]) -> list[str]:
    conditions = evaluation["conditions"]
    magnitude = max(abs(score["mean"]) for score in conditions.values())
    texts = {
        name: format_estimate(score["mean"], score["low"], score["high"], magnitude)
        for name, score in conditions.items()
    }
    occlusion = f"{evaluation['map']}, {evaluation['share']:.0%}" if evaluation["share"] else MISSING
    return [occlusion, f"{evaluation['env_steps']:,}", *(texts.get(name, MISSING) for name in _CONDITION_TITLES)]


def _read_rows(suite: Suite, kind: str, format_row: Callable[[dict[str, Any]], list[str]]) -> Iterator[list[str]]:
    """Yield a row for each evaluations/`kind`-N.json of each run."""
    for run in suite.runs:
        for row in parse_evaluation_files(run.directory, kind, format_row):
            yield [_describe_run(run), *row]


def load_attention_images(suite: Suite) -> list[AttentionImage]:
    """Return one image per environment and variant, from the lowest seed that has one, to avoid selection bias."""
    images = (next(filter(None, map(_load_attention_image, runs)), None) for runs in suite.run_groups.values())
    return list(islice(filter(None, images), _MAX_IMAGE_COUNT))


def _load_attention_image(run: Run) -> AttentionImage | None:
    """Return the newer of the contact sheet from `attnrl watch` and the last image from training."""
    sheet_path = run.directory.path / "attention.png"
    training_paths = sort_numerically(run.directory.path.glob("pictures/step=*.png"))[-1:]
    paths = [path for path in [sheet_path, *training_paths] if path.is_file()]
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime):
        buffer = io.BytesIO()
        try:
            with Image.open(path) as image:
                image.thumbnail(_MAX_IMAGE_SIZE)
                image.save(buffer, "PNG")
        except OSError as error:
            warn_of_corrupt_file(path, error)
            continue
        caption = _describe_run(run) if path == sheet_path else f"{_describe_run(run)}, {path.stem}"
        return AttentionImage(caption, buffer.getvalue(), is_wide=path == sheet_path)
    return None


def _describe_run(run: Run) -> str:
    return f"{run.env_id}, {run.variant}, seed {run.seed}"
