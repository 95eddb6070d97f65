"""Runs jobs on a local Ray cluster of two nodes, and leaves their results in a folder.

Usage: ray_cluster.py FOLDER. test_ray.py prepares the folder, and confines this to loopback.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray
from ray.cluster_utils import Cluster

import oarlock.ray

CPUS_OF_NODES = [4, 3]
ACTORS, CPUS_OF_AN_ACTOR = 3, 2
BLOCK_ROWS, BATCH_ROWS = 100, 20
# In the last batch of a block, so that its task has given results when it dies.
FATAL_ROW = 4 * BLOCK_ROWS - 1
EXAMPLE = Path(__file__).parents[3] / "examples/embed_parquet.py"


def append(path, record):
    with open(path, "a") as file:
        file.write(json.dumps(record) + "\n")


class Mortal(oarlock.ray.Predictor):
    """Tells what it is and what it computes. The first to come to FATAL_ROW is killed."""

    def __init__(self, model, folder):
        super().__init__(model, inputs={"x": "features"}, outputs={"y": "scores"})
        self.folder = folder
        maps = map(str.split, Path("/proc/self/maps").read_text().splitlines())
        actor = {
            "node": ray.get_runtime_context().get_node_id(),
            "threads": self.session._options["threads"],
            "inodes": sorted({fields[4] for fields in maps if fields[-1].endswith(".oar")}),
        }
        append(folder / "actors.jsonl", actor)

    def postprocess(self, results, feeds, batch):
        append(self.folder / "batches.jsonl", batch["id"].tolist())
        if FATAL_ROW in batch["id"] and not (self.folder / "killed").exists():
            (self.folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().postprocess(results, feeds, batch)


def start_cluster(folder):
    cluster = Cluster(enable_token_auth=False)
    for index, cpus in enumerate(CPUS_OF_NODES):
        # As on machines of their own, the nodes do not see each other's temporary files.
        (folder / f"node{index}").mkdir()
        os.environ["TMPDIR"] = str(folder / f"node{index}")
        cluster.add_node(num_cpus=cpus, include_dashboard=False, no_monitor=True)
    return cluster


def predict_while_a_worker_dies(folder):
    model = oarlock.ray.share(folder / "model.onnx")
    (folder / "model.onnx").unlink()
    features = np.load(folder / "features.npy")
    table = pa.table({"id": np.arange(len(features)), "features": features.tolist()})

    context = ray.data.DataContext.get_current()
    context.wait_for_min_actors_s = 300
    context.target_max_block_size = 512
    blocks = [table.slice(start, BLOCK_ROWS) for start in range(0, len(table), BLOCK_ROWS)]
    dataset = ray.data.from_arrow(blocks).map_batches(
        Mortal,
        fn_constructor_args=[model, folder],
        batch_size=BATCH_ROWS,
        num_cpus=CPUS_OF_AN_ACTOR,
        compute=ray.data.ActorPoolStrategy(size=ACTORS),
    )
    [rows] = dataset.iter_batches(batch_size=10 * len(features))
    np.savez(folder / "predictions.npz", **rows)

    in_driver = oarlock.ray.Predictor(model, keep=["x"])
    np.savez(folder / "in_driver.npz", **in_driver({"x": features[:3], "id": np.arange(3)}))


def run_example(folder, address):
    texts = json.loads((folder / "texts.json").read_text())
    source, target = folder / "texts.parquet", folder / "embedded"
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), source)
    command = [sys.executable, EXAMPLE, source, target, "--cpus", "3", "--batch-size", "4"]
    subprocess.run(command, env=os.environ | {"RAY_ADDRESS": address}, check=True)
    rows = pq.read_table(target).sort_by("id")
    (folder / "embedded.json").write_text(json.dumps(rows.to_pydict(), default=np.ndarray.tolist))


def main(folder):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Ray may run only in a network namespace that has nothing but loopback")
    cluster = start_cluster(folder)
    ray.init(cluster.address)
    predict_while_a_worker_dies(folder)
    ray.shutdown()
    run_example(folder, cluster.address)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
