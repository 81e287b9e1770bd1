"""What `attnrl eval` does for one run: validate the request, and measure unless the same measurement is stored."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from attnrl.config.schema import Config
from attnrl.envs.watchdog import enforce_env_timeout
from attnrl.errors import UserError
from attnrl.inference.agent import TrainedAgent, compute_example_maps
from attnrl.inference.evaluation import get_protocol
from attnrl.inference.progress import ProgressBar, evaluate_with_progress
from attnrl.interpretability import true_region
from attnrl.interpretability.faithfulness import format_faithfulness_table, measure_faithfulness
from attnrl.networks import Network
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps.evaluation_overrides import build_evaluation_config
from attnrl.training.fingerprint import compute_fingerprint, get_edited_modules

log = logging.getLogger(__name__)


class Measurement(NamedTuple):
    measure: Callable[..., Any]  # of the network, the config and the job's options
    format_result: Callable[[Any], str]
    get_summary: Callable[[Any], dict[str, float]]  # the values to average over seeds, by column title


def _format_evaluation(evaluation: dict[str, Any]) -> str:
    summary = (
        f"score {evaluation['mean']:.4g} ± {evaluation['std']:.3g}, max {evaluation['max']:g}, "
        f"over {len(evaluation['scores'])} episodes"
    )
    if truncated_count := sum(evaluation["cut_short"]):
        summary += f" ({truncated_count} truncated)"
    return summary


MEASUREMENTS = {  # by the prefix of their files
    "eval": Measurement(
        lambda network, cfg: evaluate_with_progress(network, cfg, "eval"),
        _format_evaluation,
        lambda evaluation: {"score": evaluation["mean"]},
    ),
    "faithfulness": Measurement(
        measure_faithfulness,
        format_faithfulness_table,
        lambda result: {name: summary["mean"] for name, summary in result["conditions"].items()},
    ),
    "true_region": Measurement(
        true_region.measure_true_region, true_region.format_true_region_table, true_region.get_true_region_summary
    ),
}


class StoredEvaluation(NamedTuple):
    kind: str
    path: Path
    content: dict[str, Any]
    is_reused: bool

    def format_result(self) -> str:
        return MEASUREMENTS[self.kind].format_result(self.content)

    def get_summary(self) -> dict[str, float]:
        return MEASUREMENTS[self.kind].get_summary(self.content)


class Omission(NamedTuple):
    """Why one of several runs has no evaluation."""

    reason: str
    is_failure: bool


@dataclass(frozen=True, kw_only=True)
class EvaluationJob:
    kind: str  # a key of `MEASUREMENTS`
    options: dict[str, Any]  # for its function
    overrides: Sequence[str]
    core_count: int

    def evaluate_agent(self, agent: TrainedAgent) -> Iterator[StoredEvaluation]:
        """Yield the job's measurement. A plain evaluation is followed by the true region's score, if that is cheap."""
        with enforce_env_timeout(agent.config.trainer.worker_timeout_seconds):
            cfg = build_evaluation_config(agent, self.overrides)
        cfg.trainer.cores = self.core_count
        yield _load_or_measure(self.kind, agent, cfg, self.options)
        if self.kind == "eval" and (options := true_region.get_cheap_true_region_options(agent.network, cfg)):
            yield _load_or_measure("true_region", agent, cfg, options)

    def evaluate_in_worker(self, path: Path) -> list[StoredEvaluation] | Omission:
        """Evaluate one of several runs. No exception is raised, so that the process can take the next."""
        ProgressBar.is_enabled = False
        try:
            agent = TrainedAgent.load(path, use_timeout=True)
            if self.kind == "faithfulness" and not compute_example_maps(agent.network):
                return Omission("it has no attention map", is_failure=False)
            return list(self.evaluate_agent(agent))
        except (UserError, OSError) as error:
            return Omission(str(error), is_failure=True)
        except Exception as error:
            log.exception("The evaluation of %s raised an exception.", path)
            return Omission(f"{type(error).__name__}: {error}", is_failure=True)


def _load_or_measure(kind: str, agent: TrainedAgent, cfg: Config, options: dict[str, Any]) -> StoredEvaluation:
    run = RunDirectory(agent.run_directory)
    fingerprint = compute_fingerprint(cfg)
    inputs = {"env_steps": agent.env_steps, "code": fingerprint}
    inputs["inputs_digest"] = _compute_digest(agent.network, [inputs, cfg.seed, get_protocol(cfg), options])
    for path, content in reversed(run.read_evaluations(kind).items()):
        if content.get("inputs_digest") == inputs["inputs_digest"]:
            return StoredEvaluation(kind, path, content, is_reused=True)
        if get_edited_modules(content.get("code", {}), fingerprint):
            break  # the report uses the newest file's code, so it would ignore an older result of a reverted edit
    content = inputs | MEASUREMENTS[kind].measure(agent.network, cfg, **options)
    return StoredEvaluation(kind, run.add_evaluation(kind, content), content, is_reused=False)


def _compute_digest(network: Network, settings: list[Any]) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:16]
