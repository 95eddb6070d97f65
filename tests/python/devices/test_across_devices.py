"""Random graphs and real models give the CPU's answers, however they are placed."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest

import oarlock
from comparing import difference, noting
from gpus import GPU, moved
from processes import TESTS
from random_graphs.generate import random_graph
from saved_files import reloaded
from tools.accuracy import check_outputs
from tools.zoo import feeds
from tools.zoo.catalogue import EXPORTERS
from zoo_models import next_step, path

pytestmark = pytest.mark.filterwarnings("ignore:.*so the CPU does")


def check_random_placement(seed, devices):
    graph, choose = random_graph(seed), random.Random(seed).choice
    plain = oarlock.Session(graph.model(), device="reference", optimize=False)
    place = {name: choose(devices) for name in plain.placement.nodes if choose([True, False])}
    options = {"device": choose(devices), "place": place, "optimize": choose([True] * 3 + [False])}
    with noting(f"seed {seed}: {options}"):
        program = oarlock.compile(graph.model(), **options)
        session = oarlock.Session(choose([program, reloaded(program)]), threads=choose([1, 2]))
        assert session.placement == program.placement
        for given in graph.feeds:
            fed = {name: oarlock.tensor(array, choose(devices)) for name, array in given.items()}
            outputs = session.run(choose([given, fed]), resident=choose([[], ["*"]]))
            assert difference(map(np.asarray, outputs.values()), plain.run(given).values()) is None


@pytest.mark.parametrize("batch", range(8))
def test_random_placements_on_the_host(batch):
    for seed in range(25 * batch, 25 * (batch + 1)):
        check_random_placement(seed, ["cpu", "reference"])


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 3)) for seed in range(64)]
)
def test_random_placements_with_opencl(seed):
    check_random_placement(seed, ["cpu", GPU])


@pytest.mark.slow
def test_control_flow_and_deferred_functions_on_opencl():
    files = [TESTS / f"importing/test_{name}.py" for name in ("control_flow", "deferred")]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files],
        env=os.environ | {"OARLOCK_TEST_DEVICE": GPU},
        check=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "make_feeds", "split"),
    [
        ("minilm", lambda: feeds.sentences(2, 16, padded=True), "op:Softmax"),
        ("resnet18-torchscript", feeds.images, "op:Add"),
    ],
    ids=["minilm", "resnet18"],
)
def test_a_model_matches_whole_or_split(name, make_feeds, split):
    given = make_feeds()
    expected = oarlock.Session(path(name)).run(given)
    whole = oarlock.Session(path(name), device=GPU, strict=True)
    check_outputs(whole.run(given), expected)
    # Nothing moves but the inputs and the outputs: no weight, and nothing in between.
    assert moved(whole.profile(given)) == {
        kind: (len(arrays), sum(array.nbytes for array in arrays.values()))
        for kind, arrays in (("upload", given), ("download", expected))
    }
    for device, other in ((GPU, "cpu"), ("cpu", GPU)):
        session = oarlock.Session(path(name), device=device, place={split: other}, strict=True)
        check_outputs(session.run(given), expected)
        assert moved(session.profile(given))["device_copy"][0] == len(session.placement.copies)


@pytest.mark.slow
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_gpt2_decodes_with_its_cache_on_the_device(exporter):
    model = path(f"gpt2-{exporter}")
    cpu, gpu = oarlock.Session(model), oarlock.Session(model, device=GPU, strict=True)
    ours = theirs = feeds.gpt2(5, past=0) | {"input_ids": np.array([[464, 3139, 286, 4881, 318]])}
    for _ in range(6):
        actual, expected = gpu.run(ours, resident=["present.*"]), cpu.run(theirs)
        check_outputs({name: np.asarray(value) for name, value in actual.items()}, expected)
        ours, theirs = next_step(ours, actual), next_step(theirs, expected)
        np.testing.assert_array_equal(ours["input_ids"], theirs["input_ids"])
    traffic = moved(gpu.profile(ours, resident=["present.*"]))
    fed = [value.nbytes for value in ours.values() if isinstance(value, np.ndarray)]
    assert traffic == {"upload": (3, sum(fed)), "download": (1, actual["logits"].nbytes)}
