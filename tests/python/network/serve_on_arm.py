"""Run by tools/test_arm.sh, with the command that starts the Arm build of `oarlock` as arguments.

That build serves through a tracker of this machine's, and runs a .oar file that was written here.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import oarlock
from farm import TOKEN
from models import parse, random
from oarlock import rpc
from processes import PATIENCE

# Its weights are stored packed, and the convolution's transformed too.
MODEL = parse(
    """(float[n, 32, 16, 16] x) => (float[n, 10] y) {
        convolved = Conv<pads = [1, 1, 1, 1]>(x, filters)
        active = Relu(convolved)
        pooled = GlobalAveragePool(active)
        flat = Flatten(pooled)
        [classifier] scores = MatMul(flat, classes)
        y = Softmax(scores)
    }""",
    weights={"filters": random(48, 32, 3, 3, seed=1) / 16, "classes": random(48, 10, seed=2) / 4},
)
FEEDS = {"x": random(2, 32, 16, 16)}


def check(session):
    expected = oarlock.Session(MODEL, device="reference", optimize=False).run(FEEDS)["y"]
    np.testing.assert_allclose(session.run(FEEDS)["y"], expected, atol=1e-5)


def main(program):
    os.environ["OARLOCK_TOKEN"] = TOKEN
    devices = json.loads(subprocess.check_output([*program, "devices", "--json"]))["devices"]
    assert "neon" in devices[0]["description"].lower(), devices
    with tempfile.TemporaryDirectory() as folder, rpc.Tracker() as tracker:
        path = Path(folder) / "model.oar"
        oarlock.compile(MODEL).save(path)
        server = subprocess.Popen(
            [*program, "serve", "--port", "0", "--key", "arm", "--tracker", tracker.address]
        )
        try:
            with rpc.request(tracker.address, "arm", timeout=PATIENCE) as remote:
                check(remote.load(path))
                check(
                    oarlock.Session(MODEL, device=remote.device("cpu"), place={"classifier": "cpu"})
                )
        finally:
            server.terminate()
        assert server.wait(PATIENCE) == 0
    print("The Arm server ran a file written here, and its part of a split model.")


if __name__ == "__main__":
    main(sys.argv[1:])
