"""SmolLM2 in each of its spellings, and the example that runs it. `make zoo` provides them."""

import os
import subprocess
import sys

import numpy as np
import pytest

import oarlock
from oarlock import rpc
from processes import PACKAGES
from tools.accuracy import Oracle, check_outputs
from tools.paths import ROOT
from tools.zoo import feeds
from tools.zoo.catalogue import SMOLLM2
from tools.zoo.text import perplexity, sample_tokens
from zoo_models import path

pytestmark = pytest.mark.slow


def as_past(outputs):
    return {n.replace("present", "past_key_values"): x for n, x in outputs.items() if n != "logits"}


@pytest.mark.parametrize("form", ["torchscript", "dynamo", "fused", "q4"])
def test_steps_match_and_copy_no_history(form):
    session, oracle = oarlock.Session(path(f"smollm2-{form}")), Oracle(path(f"smollm2-{form}"))
    ids = sample_tokens(SMOLLM2, 12)
    prompt = feeds.smollm2(8, 0) | {"input_ids": ids[:, :8]}
    ours, theirs = session.run(prompt, resident=["present.*"]), oracle.run(prompt)
    first = as_past(ours)
    for seen in range(8, 12):
        step = feeds.smollm2(1, seen) | {"input_ids": ids[:, seen, None]}
        ours = session.run(step | as_past(ours), resident=["present.*"])
        theirs = oracle.run(step | as_past(theirs))
        check_outputs({name: np.asarray(x) for name, x in ours.items()}, theirs)
    for name, cache in as_past(ours).items():
        assert np.shares_memory(np.from_dlpack(cache), np.from_dlpack(first[name])), name


def test_rounded_activations_cost_no_more_quality_than_in_onnx_runtime():
    ids = sample_tokens(SMOLLM2, 300)
    text = feeds.smollm2(300, 0) | {"input_ids": ids}
    exact, theirs = (Oracle(path(n)).run(text)["logits"] for n in ("smollm2-q4", "smollm2-q4-int8"))
    ours = oarlock.Session(path("smollm2-q4-int8")).run(text)["logits"]
    # Each engine's rounding errors are another draw of the same size.
    assert np.linalg.norm(ours - exact) < 1.15 * np.linalg.norm(theirs - exact)
    assert perplexity(ours, ids) < 1.02 * perplexity(exact, ids)


def generate(*arguments):
    command = [sys.executable, ROOT / "examples/generate.py", "What is the capital of France?"]
    return subprocess.check_output(
        [*command, "--tokens", "12", "--model", path("smollm2-q4"), *arguments],
        env=os.environ | {"PYTHONPATH": str(PACKAGES)},
        text=True,
    )


def test_the_example_says_the_same_here_and_on_a_leased_server():
    here = generate()
    assert "Paris" in here
    with rpc.Tracker() as tracker, rpc.Server("board", tracker.address):
        assert generate("--tracker", tracker.address, "--key", "board") == here
