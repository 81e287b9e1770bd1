"""The `attnrl` command. Each subcommand imports its own libraries, so that `--help` is instant."""

import argparse
import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from attnrl.errors import UserError
from attnrl.runtime.logs import configure_logging
from attnrl.runtime.shutdown import disable_exit_gc


def main() -> None:
    # PyTorch's idle threads would spin for milliseconds, on the cores that the emulators need next.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    gc.set_threshold(100_000)  # garbage collection would take a third of the import time
    atexit.register(disable_exit_gc)
    configure_logging()
    try:
        if sys.argv[1:2] == ["train"]:  # Hydra parses the other arguments
            import_module("attnrl.cli.train").main(sys.argv[2:])
        else:
            parser = _create_parser()
            arguments, extra = parser.parse_known_args()
            if extra and (not hasattr(arguments, "overrides") or any(item.startswith("-") for item in extra)):
                parser.error(f"unrecognized arguments: {' '.join(extra)}")
            vars(arguments).get("overrides", []).extend(extra)  # KEY=VALUE may also follow a flag
            command = vars(arguments).pop("command")
            import_module(f"attnrl.cli.{command}").main(**vars(arguments))
        sys.stdout.flush()  # while a full disk can still be reported
    except (UserError, OSError) as error:
        sys.exit(f"attnrl: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "attnrl", description="Ablation studies of attention in deep RL.", suggest_on_error=True
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    def add_run_command(name: str, summary: str, default: str = "") -> argparse.ArgumentParser:
        subparser = add_command(name, summary)
        help_text = "a run directory, or one of its checkpoints"
        if default:
            help_text += f"; default: {default}"
        subparser.add_argument("run", metavar="RUN", type=Path, nargs="?" if default else None, help=help_text)
        return subparser

    add_command("train", "train one run, or with -m a sweep; the same command resumes it")

    plan = add_command("plan", "show a sweep's jobs, cost and possible verdicts, without training")
    plan.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="as for attnrl train -m")
    plan.add_argument("-m", "--multirun", action="store_true", help="implied; accepted so that a command can be pasted")
    plan.add_argument("--config-dir", "-cd", metavar="DIRECTORY", help="as for attnrl train")
    plan.add_argument("--config-path", "-cp", metavar="DIRECTORY", help="as for attnrl train")
    plan.add_argument("--config-name", "-cn", metavar="NAME", help="as for attnrl train")
    plan.add_argument(
        "--effect",
        metavar="SIZE",
        default="1sd",
        help="the gain to detect, such as 0.5sd (default: 1sd), or with --pilot 20 (points of score) or 10%%",
    )
    plan.add_argument("--pilot", metavar="DIRECTORY", type=Path, help="a study that gives the spread between runs")
    plan.add_argument("--no-timing", dest="timing", action="store_false", help="omit the time estimate, which is slow")

    status = add_command("status", "show each run's state, progress and score")
    status.add_argument("directories", metavar="DIRECTORY", type=Path, nargs="+")

    evaluate = add_command("eval", "evaluate trained agents, also in other environments; safe to repeat")
    evaluate.add_argument(
        "runs", metavar="RUN", nargs="+", help="a run directory, one of its checkpoints, or a directory of runs"
    )
    evaluate.add_argument(
        "overrides",
        metavar="KEY=VALUE",
        nargs="*",
        default=[],
        help="eval.* and env.* keys, such as eval.episodes=100, env.mode=1 or env=atari_sticky",
    )
    measurements = evaluate.add_mutually_exclusive_group()
    measurements.add_argument(
        "--faithfulness", action="store_true", help="test whether the policy depends on the attended regions"
    )
    measurements.add_argument(
        "--true-region", action="store_true", help="measure the attention's mass on the environment's true region"
    )
    evaluate.add_argument(
        "--map", dest="map_name", metavar="NAME", help="with --faithfulness: test one map, or one head as 'regions[2]'"
    )
    evaluate.add_argument(
        "--jobs", dest="job_count", metavar="N", type=int, help="runs to evaluate at a time (default: one per core)"
    )

    report = add_command("report", "compare the runs in the directories: tables, figures and verdicts")
    report.add_argument("directories", metavar="DIRECTORY", type=Path, nargs="+")
    report.add_argument("--baseline", metavar="VARIANT", help="compare every other variant with this one")
    report.add_argument(
        "--contrast",
        dest="contrasts",
        metavar="TREATMENT:CONTROL",
        action="append",
        default=[],
        help="also test this pair of variants, such as dam:ff; repeatable",
    )
    report.add_argument(
        "--total-steps",
        metavar="N",
        type=int,
        action="append",
        default=[],
        help="also show the results that runs had at this total_steps before they were continued",
    )
    report.add_argument(
        "--out", dest="output_path", metavar="DIRECTORY", type=Path, help="default: report/ in the first directory"
    )
    report.add_argument("--wandb", action="store_true", help="also log it to W&B and build a W&B Report")

    sync = add_command("sync", "make W&B agree with the runs in the directories; safe to repeat")
    sync.add_argument("directories", metavar="DIRECTORY", type=Path, nargs="+")
    sync.add_argument("--project", help="default: each run's logger.project, WANDB_PROJECT, or attnrl")
    sync.add_argument("--entity", help="default: each run's logger.entity, or that of the W&B login")

    watch = add_run_command(
        "watch",
        "record an episode with the attention map overlaid",
        "the pretrained agent, recorded to breakout-dam.mp4",
    )
    watch.add_argument(
        "--out", dest="output_path", metavar="FILE", type=Path, help="an .mp4 or a .gif; default: RUN/attention.mp4"
    )
    watch.add_argument("--steps", type=int, default=600, help="the maximum number of steps to record (default: 600)")
    watch.add_argument("--seed", type=int, default=0, help="the seed of the episode (default: 0)")
    watch.add_argument("--saliency", action="store_true", help="show perturbation saliency even with attention")

    export = add_run_command("export", "write the policy as ONNX, checked against PyTorch")
    export.add_argument("--out", dest="output_path", metavar="FILE", type=Path, help="default: RUN/policy.onnx")
    return parser
