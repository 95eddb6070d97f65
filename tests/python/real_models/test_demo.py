import os
import subprocess
import sys

import pytest

from processes import PACKAGES
from tools.paths import ROOT


def demo(*texts, **environment):
    """What the demo prints, and the sentences in its order."""
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/demo.py", *texts],
        env=os.environ | {"PYTHONPATH": str(PACKAGES)} | environment,
        text=True,
    )
    ranked = [line.split(maxsplit=1)[1] for line in output.splitlines() if line.startswith("  ")]
    return output, ranked


def test_offline_it_says_so_and_ranks_by_spelling(tmp_path):
    texts = ["a wooden boat", "fresh milk", "two wooden boats"]
    output, ranked = demo(*texts, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "out of reach" in output
    assert ranked == ["two wooden boats", "fresh milk"]


@pytest.mark.slow
def test_minilm_ranks_by_meaning():
    output, ranked = demo("a wooden boat", "a woollen coat", "timber ship")
    assert "out of reach" not in output
    assert ranked == ["timber ship", "a woollen coat"]
