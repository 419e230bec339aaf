"""PaddleFormers' TrainingArguments and a PaddleDetection config as values."""

import os
import subprocess

import pytest

from tests.examples import ROOT


@pytest.mark.parametrize("toolkit", ["paddleformers", "paddledetection"])
def test_a_toolkits_config_comes_back(toolkit, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [os.environ["TOOLKITS_PYTHON"], "-m", "tests.slow.toolkits.configs", toolkit],
        cwd=tmp_path,
        env={**os.environ, **offline, "PYTHONPATH": str(ROOT), "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
