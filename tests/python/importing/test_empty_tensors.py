"""What is an error for a tensor with elements is one for an empty tensor too."""

import numpy as np
import pytest

import oarlock
from models import parse
from oarlock import rpc

REFUSALS = (oarlock.InputError, oarlock.ModelError)


@pytest.fixture(scope="module", params=["cpu", "reference", "opencl:0", "server"])
def device(request):
    if request.param != "server":
        yield request.param
        return
    with rpc.Server() as server:
        yield f"rpc://{server.address}/cpu"


def empty(*shape):
    return np.zeros(shape, np.float32)


def test_gather_checks_its_indices(device):
    model = parse("(float[a, b, c] x, int64[n] i) => (float[] y) { y = Gather<axis = 1>(x, i) }")
    session = oarlock.Session(model, device=device, strict=True)
    for a, c in [(0, 2), (2, 0), (0, 0), (2, 2)]:
        y = session.run({"x": empty(a, 3, c), "i": np.int64([2, -3])})["y"]
        assert y.shape == (a, 2, c)
        with pytest.raises(oarlock.InputError, match="index 3 is out of range"):
            session.run({"x": empty(a, 3, c), "i": np.int64([0, 3])})
    assert session.run({"x": empty(2, 0, 2), "i": np.int64([])})["y"].shape == (2, 0, 2)


def test_a_gather_of_constants_checks_them_too():
    model = parse(
        "() => (float[] y) { y = Gather(x, i) }", weights={"x": empty(3, 0), "i": np.int64([3])}
    )
    with pytest.raises(oarlock.InputError, match="index 3 is out of range"):
        oarlock.Session(model).run({})


def test_nothing_can_be_scattered_into_an_empty_axis():
    model = parse("""(float[a] x, int64[n] i, float[n] u) => (float[] y) {
        y = ScatterElements(x, i, u)
    }""")
    session = oarlock.Session(model)
    assert session.run({"x": empty(0), "i": np.int64([]), "u": empty(0)})["y"].shape == (0,)
    with pytest.raises(REFUSALS, match="out of range"):
        session.run({"x": empty(0), "i": np.int64([0]), "u": empty(1)})


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("batch", ["n", "0"])
@pytest.mark.parametrize(
    ("body", "good", "result", "bad"),
    [
        ("y = Squeeze(x, one)", (1, 2, 2), (2, 2), (2, 2, 2)),
        ("t = Transpose<perm = [0, 2, 1, 3]>(x) y = Squeeze(t, one)", (2, 1, 2), (2, 2), (2, 0, 2)),
        ("t = Unsqueeze(x, one) y = Squeeze(t, two)", (1, 2, 2), (1, 2, 2), (2, 2, 2)),
        ("y = DepthToSpace<blocksize = 2>(x)", (4, 2, 2), (1, 4, 4), (5, 2, 2)),
        ("y = SpaceToDepth<blocksize = 2>(x)", (1, 2, 2), (4, 1, 1), (1, 3, 2)),
    ],
)
def test_sizes_are_checked_in_an_empty_batch(body, good, result, bad, batch, optimize):
    axes = {"one": np.int64([1]), "two": np.int64([2])}
    model = parse(f"(float[{batch}, c, h, w] x) => (float[] y) {{ {body} }}", weights=axes)
    session = oarlock.Session(model, optimize=optimize)
    assert session.run({"x": empty(0, *good)})["y"].shape == (0, *result)
    with pytest.raises(REFUSALS, match="wrong shape"):
        session.run({"x": empty(0, *bad)})
