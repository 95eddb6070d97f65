"""oarlock.ray on a cluster of two nodes. ray_cluster.py has the jobs."""

import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from tokenizers import Tokenizer

from models import parse, random
from processes import PACKAGES, PATIENCE
from tools.accuracy import Oracle, check_outputs
from tools.environments import Environment

pytestmark = pytest.mark.slow

RAY = Environment("ray", Path(__file__).with_name("environments") / "ray.txt")
FEATURES = random(1000, 64)
# A file of under 1 MiB would be copied instead of mapped.
MODEL = parse(
    "(float[n, 64] x) => (float[n, 8] y) { p = MatMul(x, v) h = Relu(p) y = MatMul(h, w) }",
    weights={"v": random(64, 8192, seed=1), "w": random(8192, 8, seed=2)},
)
TEXTS = ["a wooden boat", None, "Pull evenly on both oars.", "", "oar " * 600, "timber ship"]

# Ray listens on every interface, so it gets a network with only loopback. It gets its own
# processes too, all of which end with the first.
CONFINED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Or else Ray reports that they are off.
    # On Linux too, this has Ray take 127.0.0.1 instead of looking for a route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_CACHE": constants.HF_HUB_CACHE,
    "PYTHONPATH": str(PACKAGES),
}


@pytest.fixture(scope="module")
def minilm():
    names = ("onnx/model.onnx", "tokenizer.json")
    return [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in names]


@pytest.fixture(scope="module")
def folder(minilm):
    """Where the jobs have run. pytest's own folders have too long a path for Ray's sockets."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(MODEL)
        (folder / "texts.json").write_text(json.dumps(TEXTS))
        np.save(folder / "features.npy", FEATURES)
        # Without this file Ray asks the clouds' metadata services, even with statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        subprocess.run(
            [*CONFINED, RAY.python(), Path(__file__).with_name("ray_cluster.py"), folder],
            env=RAY.variables() | SETTINGS | {"HOME": name, "RAY_TMPDIR": name},
            check=True,
            timeout=5 * PATIENCE,
        )
        yield folder


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_every_row_comes_out_once_though_a_worker_is_killed(folder):
    computed = Counter(row for batch in records(folder / "batches.jsonl") for row in batch)
    assert (folder / "killed").exists() and max(computed.values()) > 1
    with np.load(folder / "predictions.npz") as rows:
        assert list(rows) == ["id", "scores"]
        assert sorted(rows["id"]) == list(range(len(FEATURES)))
        check_outputs({"y": rows["scores"]}, Oracle(MODEL).run({"x": FEATURES[rows["id"]]}))


def test_the_workers_of_a_node_map_one_file(folder):
    by_node = defaultdict(list)
    # Three start before any work does. A fourth is the killed one's successor.
    for actor in records(folder / "actors.jsonl")[:3]:
        [inode] = actor["inodes"]
        by_node[actor["node"]].append(inode)
    [alone], [first, second] = sorted(by_node.values(), key=len)
    assert first == second != alone


def test_threads_follow_the_actors_cpus(folder):
    assert {actor["threads"] for actor in records(folder / "actors.jsonl")} == {2}


def test_a_predictor_can_be_tried_in_the_driver(folder):
    with np.load(folder / "in_driver.npz") as rows:
        assert list(rows) == ["x", "y"]
        check_outputs({"y": rows["y"]}, Oracle(MODEL).run({"x": FEATURES[:3]}))


def test_the_example_embeds_a_parquet_file(folder, minilm):
    rows = json.loads((folder / "embedded.json").read_text())
    assert rows["text"] == TEXTS
    oracle, tokenizer = Oracle(minilm[0]), Tokenizer.from_file(minilm[1]).compile()
    for text, embedding in zip(TEXTS, rows["embedding"], strict=True):
        ids = np.array([tokenizer.encode(text or "", padding=None).ids], np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        mean = oracle.run(feeds)["last_hidden_state"][0].mean(axis=0)
        check_outputs({"y": np.float32(embedding)}, {"y": mean / np.linalg.norm(mean)})
