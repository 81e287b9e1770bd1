"""Validation of the W&B settings before training."""

import subprocess
import sys

import pytest

from attnrl.config.schema import LoggerConfig
from attnrl.errors import UserError
from attnrl.loggers.wandb_settings import validate_logger_config


@pytest.mark.parametrize("project", [*(f"a{character}b" for character in "/\\#?%:"), "a" * 129, ".."])
def test_an_invalid_project_is_rejected_only_for_wandb(project):
    with pytest.raises(UserError, match=r"logger\.project=.* is not a valid W&B name"):
        validate_logger_config(LoggerConfig(name="wandb", project=project))
    validate_logger_config(LoggerConfig(name="tensorboard", project=project))


@pytest.mark.parametrize("tag", ["", "a" * 65])
def test_an_invalid_tag_is_rejected(tag):
    validate_logger_config(LoggerConfig(name="wandb", tags=["a" * 64]))
    with pytest.raises(UserError, match=r"logger\.tags contains .* 1 to 64 characters"):
        validate_logger_config(LoggerConfig(name="wandb", tags=["valid", tag]))


@pytest.mark.parametrize("variable", ["PROJECT", "ENTITY", "MODE", "INIT_TIMEOUT", "FINISH_TIMEOUT"])
def test_an_invalid_environment_variable_is_named(variable, monkeypatch):
    cfg = LoggerConfig(name="wandb", project="Pong v1.0".ljust(128, "_"))
    validate_logger_config(cfg)
    monkeypatch.setenv(f"WANDB_{variable}", "a/b")
    with pytest.raises(UserError, match=f"WANDB_{variable}=a/b"):
        validate_logger_config(cfg)


@pytest.mark.integration
@pytest.mark.parametrize("module", ["attnrl.loggers.wandb_settings", "attnrl.cli.sync"])
def test_validation_precedes_the_slow_imports(module):
    script = f"import sys, {module}; print(sorted({{'lightning', 'torch', 'wandb'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
