"""Builds the binary that the package runs."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session", autouse=True)
def binary(tmp_path_factory):
    """$STEPCAST_BINARY names a build that exists already."""
    path = Path(os.environ.get("STEPCAST_BINARY") or tmp_path_factory.mktemp("bin") / "stepcast")
    if not path.exists():
        subprocess.run(["go", "build", "-o", path, "./cmd/stepcast"], cwd=CHECKOUT, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPCAST_BINARY", str(path))
        yield path


@pytest.fixture
def command(binary):
    """Run the command with --json, and return what it prints."""
    return lambda *words: json.loads(subprocess.run([binary, *words, "--json"], check=True, capture_output=True).stdout)


@pytest.fixture
def plain_python():
    """The oldest Python that the wheel serves, with pandas and without PyTorch."""
    if not (python := os.environ.get("STEPCAST_PYTHON_PLAIN")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs $STEPCAST_PYTHON_PLAIN: Python 3.10 with pandas")
    return python


@pytest.fixture
def tiny():
    return {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": 2,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_attention_heads": 2,
        "vocab_size": 256,
        "use_cache": False,
    }


@pytest.fixture
def manual():
    """The manual's blocks of Python. The first needs no PyTorch."""
    page = (CHECKOUT / "docs" / "integrations.md").read_text(encoding="utf-8")
    return re.findall(r"(?ms)^```python\n(.*?)^```", page)
