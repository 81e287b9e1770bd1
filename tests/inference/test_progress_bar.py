import sys

import pytest
import tqdm.std

from attnrl.inference.progress import ProgressBar


@pytest.fixture
def run_job(monkeypatch, capsys):
    """Return a function that runs a job on a mock clock, at one step per second, and returns its stderr."""

    def run_steps(step_count, is_terminal):
        seconds = 0.0
        monkeypatch.setattr(tqdm.std, "time", lambda: seconds)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
        with ProgressBar("job", step_count, "steps") as progress:
            for _ in range(step_count):
                seconds += 1
                progress.update()
        return capsys.readouterr().err

    return run_steps


@pytest.mark.parametrize(("step_count", "is_terminal"), [(9, False), (1, True)])
def test_a_short_job_prints_nothing(run_job, step_count, is_terminal):
    assert run_job(step_count, is_terminal) == ""


def test_redirected_stderr_gets_a_plain_line_every_ten_seconds(run_job):
    assert run_job(25, is_terminal=False) == "job: 10/25 steps, 00:15 left\njob: 20/25 steps, 00:05 left\n"


def test_a_terminal_gets_a_bar_that_is_cleared_at_the_end(run_job):
    output = run_job(4, is_terminal=True)
    assert "\rjob:  50%|" in output
    assert "| 2/4 steps, 00:02 left" in output
    assert "\n" not in output
    assert output.endswith(" \r")
