"""The commands of docs/tutorial.md at a small size. It is beside the W&B tests, whose mock server it uses."""

import re
import shlex
from pathlib import Path

import pytest
import wandb
from lifecycle import SEQUENTIAL_OVERRIDE, call_cli
from support import TESTS_DIRECTORY

pytestmark = pytest.mark.integration

PAGE = (TESTS_DIRECTORY.parent / "docs" / "tutorial.md").read_text("utf-8")
SMALL_OVERRIDES = f"total_steps=1536 eval.episodes=2 trainer=cpu logger.log_video=false {SEQUENTIAL_OVERRIDE}"
EXTRA_ARGUMENTS = {"plan": SMALL_OVERRIDES, "train": f"{SMALL_OVERRIDES} seed=1,2", "eval": "--jobs 1"}


def read_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_tutorial_commands(wandb_server, capsys):
    config_path = Path(re.search(r"save this as `(.+?)`", PAGE)[1])
    config_path.parent.mkdir(parents=True)
    config_path.write_text(*read_code_blocks("yaml"), "utf-8")
    outputs = []
    for command in "".join(read_code_blocks("sh")).splitlines():
        program, subcommand, *arguments = shlex.split(command)
        assert program == "attnrl"
        assert (wandb_server.request_count > 0) == (subcommand == "report")  # only `sync`, before it, uploads
        assert call_cli(subcommand, *arguments, *EXTRA_ARGUMENTS.get(subcommand, "").split()) == 0, command
        wandb.teardown()  # each command normally has its own process
        outputs.append(capsys.readouterr().out)

    first_plan, second_plan, _, evaluation, _, report = outputs
    assert read_code_blocks("text")[0] in first_plan
    assert re.search(r"vam against uniform +6 +possible", second_plan)
    assert "Time: about" in second_plan
    assert re.search(r"CuedSearch-v0 +vam +2 ", evaluation)
    assert len(wandb_server.runs) == 4
    assert all(run.metric_rows for run in wandb_server.runs.values())
    assert "evaluated with env.options.distractor_count=3\n  vam against uniform: final score" in report
    assert Path(re.search(r"Open `(.+?)`", PAGE)[1]).is_file()
