"""Values and models keep their meaning across a file, a pickle, a device and a server."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import oarlock
from gpus import GPU
from models import COUNTER, MLP, MLP_WEIGHTS, RELU, build, counter_feeds, mlp, parse, random
from oarlock import rpc
from saved_files import reloaded

pytestmark = pytest.mark.filterwarnings("ignore:.*so the CPU does")

WAYS = {
    "gpu": lambda remote, model, **options: oarlock.Session(model, device=GPU, **options),
    "pickled gpu": lambda remote, model, **options: pickle.loads(
        pickle.dumps(oarlock.Session(model, device=GPU, **options))
    ),
    "remote session": lambda remote, model, **options: remote.load(model, **options),
    "remote session on a gpu": lambda remote, model, **options: remote.load(
        model, device=GPU, **options
    ),
    "remote device": lambda remote, model, **options: oarlock.Session(
        model, device=remote.device("cpu"), **options
    ),
    "remote gpu": lambda remote, model, **options: oarlock.Session(
        model, device=remote.device(GPU), **options
    ),
}
SAVED_WAYS = {
    "saved gpu": lambda remote, model: oarlock.Session(
        reloaded(oarlock.compile(model, device=GPU))
    ),
    "saved remote session": lambda remote, model: remote.load(reloaded(oarlock.compile(model))),
    "saved remote device": lambda remote, model: oarlock.Session(
        reloaded(oarlock.compile(model, device=remote.device())), device=remote.device()
    ),
}
ALL_WAYS = WAYS | SAVED_WAYS
X = random(3, 64)


@pytest.fixture(scope="module")
def server():
    with rpc.Server() as server:
        yield server


@pytest.fixture(scope="module")
def remote(server):
    with rpc.connect(server.address) as remote:
        yield remote


def on_host(value):
    if isinstance(value, list):
        return [on_host(item) for item in value]
    return value.numpy() if isinstance(value, oarlock.Tensor) else value


def check_same(actual, expected):
    if isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            check_same(ours, theirs)
    elif expected is None:
        assert actual is None
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tolist() == expected.tolist()


def doubled(array):
    """Gives its input, and the input twice over."""
    nodes = [
        helper.make_node("Identity", ["x"], ["same"]),
        helper.make_node("Unsqueeze", ["x", "axes"], ["row"]),
        helper.make_node("Concat", ["row", "row"], ["twice"], axis=0),
    ]
    model = build(nodes, {"x": array}, ["same", "twice"], weights={"axes": [0]})
    return model, [{"x": array}]


ONE = np.ones(2, np.float32)
CASES = {
    "scalar": doubled(np.array(2.5, np.float32)),
    "empty": doubled(np.zeros((0, 3), np.float32)),
    "strided": doubled(random(4, 6)[::-1, ::2]),
    "bool": doubled(np.array([True, False, True])),
    "bfloat16": doubled(np.array([1, -2.5], ml_dtypes.bfloat16)),
    "float8": doubled(np.array([1, -2.5], ml_dtypes.float8_e4m3fn)),
    "int4": doubled(np.array([1, -8, 7], ml_dtypes.int4)),
    "string": doubled(np.array(["a", "", "ü\0b"], object)),
    "sequence": (
        parse("""(seq(float) s, float[n] x) => (seq(float) t, int64 count, float[] last) {
            y = Neg(x)
            t = SequenceInsert(s, y)
            count = SequenceLength(t)
            first = Constant<value = int64 {0}>()
            last = SequenceAt(t, first)
        }"""),
        [{"s": [], "x": ONE}, {"s": [ONE[:0], random(2, 2)], "x": ONE}],
    ),
    "optional": (
        parse("""(optional(float[n]) x) => (bool has, optional(float[n]) y) {
            has = OptionalHasElement(x)
            y = Identity(x)
        }"""),
        [{"x": None}, {"x": ONE}, {}],
    ),
    "loop": (COUNTER, [counter_feeds(0), counter_feeds(5)]),
    "deferred": (
        parse(
            """(bool c, float[n] x) => (float[] y) {
                z = If(c) <
                    then_branch = t() => (float[] a) { a = Neg(x) },
                    else_branch = e() => (float[] b) { b = Unsqueeze(x, axes) }>
                s = Add(z, w)
                y = Transpose(s)
            }""",
            weights={"axes": [0], "w": ONE},
        ),
        [{"c": np.array(c), "x": ONE} for c in (True, False, True)],
    ),
    "constant": (parse("() => (float[2] w)  {}", weights={"w": ONE}), [{}]),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("way", ALL_WAYS)
def test_every_kind_of_value_crosses(remote, way, case):
    model, all_feeds = CASES[case]
    plain = oarlock.Session(model, device="reference", optimize=False)
    session = ALL_WAYS[way](remote, model)
    for feeds in all_feeds:
        expected = list(plain.run(feeds).values())
        check_same(list(session.run(feeds).values()), expected)
        check_same(list(session.run_async(feeds).result().values()), expected)
        check_same(on_host(list(session.run(feeds, resident=["*"]).values())), expected)


@pytest.mark.parametrize("case", ["scalar", "empty", "int4", "string", "sequence", "optional"])
def test_a_resident_result_feeds_any_session(server, remote, case):
    model, all_feeds = CASES[case]
    feeds = all_feeds[1 % len(all_feeds)]
    name, output = {"sequence": ("s", "t"), "optional": ("x", "y")}.get(case, ("x", "same"))
    plain = oarlock.Session(model)
    expected = list(plain.run(feeds | {name: plain.run(feeds)[output]}).values())
    with rpc.connect(server.address) as other:
        sessions = [plain, other.load(model), oarlock.Session(model, device=other.device())]
        sessions += [way(remote, model) for way in WAYS.values()]
        for source in sessions:
            result = source.run(feeds, resident=[output])[output]
            for target in sessions:
                check_same(list(target.run(feeds | {name: result}).values()), expected)


@pytest.mark.parametrize("way", WAYS)
def test_a_resident_result_outlives_its_session_and_can_be_moved(server, way):
    result = WAYS[way](rpc.connect(server.address), RELU).run({"x": X[0]}, resident=["y"])["y"]
    gc.collect()
    expected = np.maximum(X[0], 0)
    check_same(result.numpy(), expected)
    check_same(np.from_dlpack(result), expected)
    check_same(oarlock.tensor(result, GPU).numpy(), expected)
    check_same(pickle.loads(pickle.dumps(result)).numpy(), expected)


@pytest.mark.parametrize("way", [way for way in WAYS if "remote" in way])
def test_after_closing_all_that_was_there_fails_clearly(server, way):
    with rpc.connect(server.address) as remote:
        session = WAYS[way](remote, MLP, weights={})
        result = session.run({"x": X}, resident=["y"])["y"]
    for use in (
        result.numpy,
        lambda: session.run({"x": X}),
        lambda: session.run_async({"x": X}).result(),
        lambda: session.profile({"x": X}),
        lambda: session.update_weights({"w1": -MLP_WEIGHTS["w1"]}),
        lambda: oarlock.Session(doubled(mlp(X).astype(np.float32))[0]).run({"x": result}),
    ):
        with pytest.raises(oarlock.RpcError, match="closed"):
            use()


@pytest.mark.parametrize("way", WAYS)
def test_weights_are_updated_while_threads_run(remote, way):
    session = WAYS[way](remote, MLP, weights={})
    w1, w2 = MLP_WEIGHTS.values()

    def check(_):
        np.testing.assert_allclose(session.run({"x": X})["y"], mlp(X), atol=1e-5)

    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(check, range(24))
        for scale in (2, 4, 8):  # Only a mix of old and new changes the result.
            session.update_weights({"w1": w1 * scale, "w2": w2 / scale})
        list(runs)
    session.update_weights({"w2": -w2 / 8})
    np.testing.assert_allclose(session.run({"x": X})["y"], -mlp(X), atol=1e-5)


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_placed_program_is_saved_pickled_and_sent(remote, tmp_path, is_apart):
    program = oarlock.compile(MLP, place={"second": GPU})
    path = tmp_path / "mlp.oar"
    program.save(path, weights=tmp_path / "weights" if is_apart else None)
    sessions = [
        oarlock.Session(path),
        oarlock.Session(path, place={"second": GPU}),
        pickle.loads(pickle.dumps(oarlock.Session(path))),
        oarlock.Session(pickle.loads(pickle.dumps(oarlock.load(path)))),
        remote.load(path),
        remote.load(path, place={"second": GPU}),
        remote.load(oarlock.load(path)),
        remote.load(program),
    ]
    for session in sessions:
        assert session.placement == program.placement
        np.testing.assert_allclose(session.run({"x": X})["y"], mlp(X), atol=1e-5)
    for session in sessions[:-1] if is_apart else []:
        session.update_weights({"w2": -MLP_WEIGHTS["w2"]})
        np.testing.assert_allclose(session.run({"x": X})["y"], -mlp(X), atol=1e-5)
