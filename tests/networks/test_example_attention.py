"""A user's attention gets a verdict, a video and a faithfulness test from the commands in the manual."""

import re
import shlex
import shutil

import imageio_ffmpeg
import pytest
from support import TESTS_DIRECTORY, run_cli

from attnrl.cli import eval as evaluate
from attnrl.cli import watch

SWEEP_COMMAND = "train -m --config-dir . env=catch attention=sharp attention.equalize=false,true 'seed=range(1,6)'"
RUN_PATH = "multirun/default/attention=sharp,attention.equalize=false,env=catch,seed=1"
SMALL_OVERRIDES = (
    "logger=none logger.picture_every_steps=null hydra.launcher.n_jobs=1 model.centre_inputs=false "
    "algo=a2c algo.envs_per_worker=2 total_steps=80 eval.episodes=2"
)


@pytest.mark.integration
def test_the_example_is_tested_against_its_own_control(working_directory, capsys):
    manual = (TESTS_DIRECTORY.parent / "docs" / "networks.md").read_text()
    assert f"attnrl {SWEEP_COMMAND}" in manual and RUN_PATH in manual
    shutil.copytree(TESTS_DIRECTORY.parent / "examples" / "my_study", working_directory, dirs_exist_ok=True)
    assert len((working_directory / "sharp.py").read_text().splitlines()) <= 30

    output = run_cli(*shlex.split(SWEEP_COMMAND), *SMALL_OVERRIDES.split(), cwd=working_directory).stdout
    assert re.search(r"sharp against sharp equalized: final score (better|worse|not distinguishable) \(p ", output)

    (run_path,) = working_directory.glob("multirun/default/*equalize=false*seed=1")
    watch.main(run_path, None, steps=5, seed=0, saliency=False)
    assert imageio_ffmpeg.count_frames_and_secs(run_path / "attention.mp4")[0] == 5
    evaluate.main([run_path], [], faithfulness=True)
    output = capsys.readouterr().out
    assert "faithfulness of regions" in output and "uniform attention" in output
