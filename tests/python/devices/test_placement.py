"""`device=`, `place=` and `strict=`. tests/api/placement_test.cc counts copies on a mock device."""

import json
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import oarlock
from models import MLP, mlp, parse, random
from processes import run_cli

GPU = "opencl:0"
ABSENT = "opencl:99"
X = random(3, 64)

JOIN = parse(
    """(float[1, 2, 4, 4] x) => (y) {
        ["/a/conv"] a = Conv(x, w1)
        ["/b/conv"] b = Conv(x, w2)
        ["sum[0]"] s = Add(a, b)
        y = Conv(s, w1)
    }""",
    weights={"w1": random(2, 2, 1, 1, seed=1), "w2": random(2, 2, 1, 1, seed=2)},
)
# No device but the CPU has strings.
WITH_TEXT = parse("""(float[n] x) => (y) {
    [double] d = Add(x, x)
    [write] t = Cast<to = 8>(d)
    [read] r = Cast<to = 1>(t)
    [negate] y = Neg(r)
}""")


def copies(placement):
    return [(copy.value, copy.source, copy.target) for copy in placement.copies]


def placed(model, **options):
    return oarlock.compile(model, **options).placement


def test_without_options_every_node_is_on_the_cpu():
    placement = oarlock.Session(MLP).placement
    assert placement.nodes == dict.fromkeys(["first", "activation", "second"], "cpu")
    assert placement.copies == []


@pytest.mark.parametrize(
    ("place", "moved"),
    [
        ({"/a/conv": GPU}, ["/a/conv"]),
        ({"sum[0]": GPU}, ["sum[0]"]),
        ({"*conv": GPU}, ["/a/conv", "/b/conv"]),
        ({"/[a-b]/con?": GPU}, ["/a/conv", "/b/conv"]),
        ({"Conv#3": GPU}, ["Conv#3"]),
        ({"op:Conv": GPU, "/a/*": "cpu"}, ["/b/conv", "Conv#3"]),
        ({"/a/*": "cpu", "op:Conv": GPU}, ["/a/conv", "/b/conv", "Conv#3"]),
        ({"op:Add": SimpleNamespace(name=GPU)}, ["sum[0]"]),
    ],
    ids=str,
)
def test_the_last_pattern_that_matches_wins(place, moved):
    nodes = placed(JOIN, place=place).nodes
    assert [name for name, device in nodes.items() if device == GPU] == moved


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"op:Relu": GPU}, "'op:Relu' matches no node"),
        ({"Add": "cpu"}, "write 'op:Add'"),
        ({"/a": GPU}, r"'/a\*' would match '/a/conv'"),
        (["op:Add"], "dict from patterns"),
        ({"op:Add": 0}, "must be a name"),
    ],
)
def test_a_mistaken_pattern_is_explained(place, message):
    with pytest.raises(oarlock.InputError, match=message):
        oarlock.compile(JOIN, place=place)


def test_a_join_elsewhere_is_three_copies_and_one_device_is_none():
    feeds = {"x": random(1, 2, 4, 4)}
    session = oarlock.Session(JOIN, device=GPU, place={"op:Add": "cpu"}, strict=True)
    assert copies(session.placement) == [("a", GPU, "cpu"), ("b", GPU, "cpu"), ("s", "cpu", GPU)]
    first = session.placement.copies[0]
    assert (first.reason, first.bytes) == ("'sum[0]' runs on cpu", 128)
    expected = oarlock.Session(JOIN).run(feeds)["y"]
    for each in (session, pickle.loads(pickle.dumps(session))):
        np.testing.assert_allclose(each.run(feeds)["y"], expected, atol=1e-5)
        assert each.placement == session.placement
    assert placed(JOIN, device=GPU).copies == []
    assert placed(JOIN, place={"*": GPU}).copies == []
    assert placed(JOIN, device=GPU, place={"*": "cpu"}).copies == []


def test_fusion_stops_at_a_copy_and_keeps_names():
    def kernels(**options):
        session = oarlock.Session(MLP, **options)
        np.testing.assert_allclose(session.run({"x": X})["y"], mlp(X), atol=1e-4)
        return [(row.kernel, row.nodes, row.device) for row in session.profile({"x": X}).kernels]

    assert (["first", "activation"], GPU) in [row[1:] for row in kernels(device=GPU)]
    split = kernels(place={"activation": GPU})
    assert [row[1:] for row in split if row[0] != "device_copy"] == [
        (["first"], "cpu"),
        (["activation"], GPU),
        (["second"], "cpu"),
    ]


def test_shape_arithmetic_stays_on_the_host_and_is_no_fallback():
    model = parse("""(float[n, 4] x) => (y) {
        [size] s = Shape<end = 1>(x)
        [real] f = Cast<to = 1>(s)
        [root] r = Sqrt(f)
        [scale] y = Div(x, r)
    }""")
    session = oarlock.Session(model, device=GPU, strict=True)
    assert session.placement.nodes == {"size": "cpu", "real": "cpu", "root": "cpu", "scale": GPU}
    assert copies(session.placement) == [("r", "cpu", GPU)]
    np.testing.assert_allclose(session.run({"x": np.ones((4, 4), np.float32)})["y"], 0.5)


def test_what_a_device_lacks_is_one_warning_or_an_error():
    with pytest.warns(UserWarning, match=r"opencl:0 cannot run Cast \(node 'write' and 1") as seen:
        session = oarlock.Session(oarlock.compile(WITH_TEXT, device=GPU))
        assert session.run({"x": np.ones(2, np.float32)})["y"].tolist() == [-2, -2]
    assert [each.filename for each in seen] == [__file__]
    assert session.placement.fallbacks == {"write": GPU, "read": GPU}
    assert list(session.placement.nodes.values()) == [GPU, "cpu", "cpu", GPU]
    assert all("lacks" in copy.reason for copy in session.placement.copies)
    with pytest.raises(oarlock.DeviceError, match=r"'write'.*strict"):
        oarlock.Session(WITH_TEXT, device=GPU, strict=True)
    with warnings.catch_warnings(action="error"):
        oarlock.Session(WITH_TEXT, device=GPU, place={"op:Cast": "cpu"}, strict=True)


def test_what_is_compiled_in_a_run_is_placed_by_the_same_rules():
    model = parse("""(float[n, m] x, int64[1] axes) => (y) {
        [total] t = ReduceSum<keepdims = 0>(x, axes)
        [write] y = Cast<to = 8>(t)
    }""")
    feeds = {"x": np.ones((2, 3), np.float32), "axes": np.array([1])}
    session = oarlock.Session(model, place={"total": GPU, "write": GPU})
    with pytest.warns(UserWarning, match="'write'") as seen:
        assert session.run(feeds)["y"].tolist() == ["3", "3"]
        session.run(feeds | {"axes": np.array([0])})
    assert len(seen) == 1
    assert session.placement.nodes == {"total": GPU, "write": "cpu"}
    assert copies(session.placement) == [("t", GPU, "cpu")]
    with pytest.raises(oarlock.DeviceError, match="strict"):
        oarlock.Session(model, device=GPU, strict=True).run(feeds)


def test_feeding_a_weight_keeps_the_placement():
    model = parse("(float[3] x, float[3] w) => (y) { y = Add(x, w) }", weights={"w": X[0, :3]})
    x = oarlock.tensor(X[1, :3], GPU)
    y = oarlock.Session(model, device=GPU).run({"x": x, "w": x}, resident=["y"])["y"]
    assert y.device == GPU
    np.testing.assert_array_equal(y.numpy(), 2 * X[1, :3])


def test_an_absent_device_compiles_but_does_not_open():
    program = oarlock.compile(MLP, place={"first": ABSENT})
    assert program.placement.nodes["first"] == ABSENT
    with pytest.raises(oarlock.DeviceError, match=f"'{ABSENT}': .+ here are: cpu, .*{GPU}"):
        oarlock.Session(program)
    elsewhere = oarlock.Session(oarlock.compile(MLP, device=ABSENT), device=GPU)
    assert set(elsewhere.placement.nodes.values()) == {GPU}


def test_a_program_keeps_its_placement():
    program = oarlock.compile(MLP)
    with pytest.raises(oarlock.InputError, match="compiled for 'cpu'"):
        oarlock.Session(program, device=GPU)
    with pytest.raises(oarlock.InputError, match="placed already"):
        oarlock.Session(program, place={"first": GPU})


def test_the_command_line_shows_each_device_and_copy(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(JOIN)
    options = ["inspect", path, "--device", GPU, "--place", "op:Add=cpu", "--strict"]
    placement = json.loads(run_cli(*options, "--json").stdout)["placement"]
    assert placement["nodes"] == placed(JOIN, device=GPU, place={"op:Add": "cpu"}).nodes
    assert [copy["bytes"] for copy in placement["copies"]] == [128] * 3
    text = " ".join(run_cli(*options).stdout.split())
    assert "a opencl:0 -> cpu float32[1, 2, 4, 4], 128 B 'sum[0]' runs on cpu" in text
    dot = run_cli(*options, "--dot").stdout
    assert (dot.count("color=red"), dot.count("#e0e0e0"), dot.count("#a6cee3")) == (3, 1, 3)
    assert "PATTERN=DEVICE" in run_cli("inspect", path, "--place", "op:Add", status=2).stderr

    path.write_bytes(WITH_TEXT)
    assert run_cli("compare", path, "--device", GPU).stderr.count("warning") == 1
    assert "'write'" in run_cli("bench", path, "--device", GPU, "--strict", status=1).stderr
