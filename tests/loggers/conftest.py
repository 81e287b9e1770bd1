import os
import threading
from unittest import mock

import pytest
import wandb
from lifecycle import call_cli
from wandb_server import MockWandbServer


@pytest.fixture
def wandb_server(working_directory, tmp_path_factory):
    """Every W&B request of the test goes to this server. The client's own files go to a temporary directory."""
    server = MockWandbServer()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    client_directory = str(tmp_path_factory.mktemp("wandb_client"))
    variables = {f"WANDB_{name}": client_directory for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR", "DIR")}
    variables |= {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40, "NO_PROXY": "127.0.0.1"}
    wandb.teardown()  # the client reads the environment once
    with mock.patch.dict(os.environ, variables):
        yield server
        wandb.teardown()
    server.shutdown()
    server.server_close()


@pytest.fixture
def sync_runs(wandb_server, capsys):
    """Return a function that runs `attnrl sync`, checks its exit code or error message, and returns its output."""

    def run_command(*arguments, expected_error=None):
        wandb.teardown()  # the command normally has its own process
        capsys.readouterr()
        exit_code = call_cli("sync", *(arguments or ["."]))
        output = capsys.readouterr().out
        if expected_error:
            assert expected_error in str(exit_code), output
        else:
            assert exit_code == 0, output
        return output

    return run_command
