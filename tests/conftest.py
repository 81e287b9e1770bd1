import logging
import os

import pytest
from hypothesis import settings

os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
os.environ["OMP_NUM_THREADS"] = "1"  # tests run in parallel, and oversubscribed OpenMP threads are very slow
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Run the test in `tmp_path`, with attnrl's warnings visible to `caplog`. Then verify its scheduled faults."""
    from faulty_envs import verify_scheduled_faults  # it imports NumPy, which must follow OMP_NUM_THREADS

    monkeypatch.chdir(tmp_path)
    # The command line's own handler would hide warnings from `caplog`, and outlive the test.
    monkeypatch.setattr(logging.getLogger("attnrl"), "handlers", [logging.NullHandler()])
    monkeypatch.setattr(logging.getLogger("attnrl"), "propagate", True)
    yield tmp_path
    verify_scheduled_faults()
