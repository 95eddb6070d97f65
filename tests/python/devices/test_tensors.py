"""`oarlock.Tensor` and `resident=`."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest

import oarlock
from gpus import GPU, moved
from models import one_node, parse, random
from saved_files import reloaded

X = random(2, 3)
STEP = parse("""(float[n, 3] past, float[1, 3] x) => (cache, total) {
    cache = Concat<axis = 0>(past, x)
    total = ReduceSum<keepdims = 0>(cache)
}""")

everywhere = pytest.mark.parametrize("device", ["cpu", GPU])


@everywhere
@pytest.mark.parametrize(
    "array",
    [X, X.T, X[:0], np.array(7), X > 0, X.astype(ml_dtypes.bfloat16)],
    ids=["dense", "strided", "empty", "scalar", "bool", "bfloat16"],
)
def test_a_tensor_holds_its_own_copy(device, array):
    source = array.copy(order="K")
    tensor = oarlock.tensor(source, device)
    source[...] = 0
    tensor.numpy()[...] = 0
    assert (tensor.shape, tensor.dtype, tensor.device) == (array.shape, array.dtype, device)
    again = pickle.loads(pickle.dumps(tensor))
    assert again.device == device
    for copy in (tensor.numpy(), np.asarray(again), oarlock.tensor(tensor, "cpu").numpy()):
        np.testing.assert_array_equal(copy, array, strict=True)


@everywhere
@pytest.mark.parametrize("source", ["cpu", GPU])
def test_a_cache_stays_from_run_to_run(device, source):
    session = oarlock.Session(STEP, device=device)
    cache, history = oarlock.tensor(X[:0], source), []
    for step in range(4):
        outputs = session.run({"past": cache, "x": X[:1] + step}, resident=["c*"])
        history.append(cache := outputs["cache"])
        assert (type(cache), cache.device) == (oarlock.Tensor, device)
        assert isinstance(outputs["total"], np.ndarray)
    feeds = {"past": cache, "x": X[:1]}
    traffic = moved(session.profile(feeds, resident=["cache"]))
    assert traffic == ({"upload": (1, 12), "download": (1, 4)} if device == GPU else {})
    assert session.run_async(feeds, resident=["*"]).result()["total"].device == device
    del session
    gc.collect()
    for length, cache in enumerate(history, 1):
        expected = X[:1] + np.arange(length, dtype=np.float32)[:, None]
        np.testing.assert_array_equal(cache.numpy(), expected)


@everywhere
def test_sequences_stay_item_by_item(device):
    model = parse("(seq(float) s, float[2, 3] x) => (t) { y = Neg(x) t = SequenceInsert(s, y) }")
    feeds = {"s": [X, oarlock.tensor(X, GPU)], "x": X}
    items = oarlock.Session(model, device=device).run(feeds, resident=["t"])["t"]
    assert [item.device for item in items] == ["cpu", device, device]
    np.testing.assert_array_equal([item.numpy() for item in items], [X, X, -X])


ITEM = "two = Constant<value = int64 {2}>() k = Mod(i, two) e = SequenceAt(s, k)"
CHOICE = """e = If(c) <then_branch = t() => (float[3] p) { p = Identity(w) },
                       else_branch = f() => (float[3] q) { q = Identity(a) }>"""


@pytest.mark.parametrize(
    ("inputs", "before", "inside", "feeds", "copies"),
    [
        ("seq(float[3]) s", "", ITEM, {"s": list(X)}, 2),
        ("float[m, 3] w", "s = SplitToSequence<keepdims = 0>(w)", ITEM, {"w": X}, 2),
        ("optional(seq(float[3])) w", "", f"s = OptionalGetElement(w) {ITEM}", {"w": list(X)}, 2),
        ("optional(float[3]) w", "", "e = OptionalGetElement(w)", {"w": X[0]}, 1),
        ("float[] w", "", "e = Identity(w)", {"w": X[0]}, 1),
        ("float[3] w, bool c", "", CHOICE, {"w": X[0], "c": np.array(True)}, 1),
    ],
    ids=["fed sequence", "split", "optional sequence", "optional", "unknown rank", "if"],
)
def test_what_a_loop_reads_from_outside_is_copied_once(inputs, before, inside, feeds, copies):
    model = parse(f"""({inputs}, int64 trips, float[3] x) => (float[3] y) {{
        {before}
        y = Loop(trips, "", x) <body = b(int64 i, bool go, float[3] a) => (bool on, float[3] sum) {{
            on = Identity(go)
            {inside}
            sum = Add(a, e)
        }}>
    }}""")
    feeds = feeds | {"trips": np.array(10), "x": oarlock.tensor(X[1], GPU)}
    session = oarlock.Session(reloaded(oarlock.compile(model, device=GPU)))
    np.testing.assert_array_equal(session.run(feeds)["y"], oarlock.Session(model).run(feeds)["y"])
    assert moved(session.profile(feeds)) == {"upload": (copies, 12 * copies), "download": (1, 12)}
    assert [copy.value for copy in session.placement.copies] == ["s"] * bool(before)


def test_host_memory_is_shared_only_where_nothing_can_change_it():
    session = oarlock.Session(one_node("Identity", {"x": X}))
    tensor = oarlock.tensor(X)
    view = np.from_dlpack(tensor)
    assert not view.flags.writeable
    assert tensor.__dlpack_device__() == (1, 0)

    def through(feed, **options):
        return np.from_dlpack(session.run({"x": feed}, **options)["y"])

    assert np.shares_memory(through(tensor, resident=["y"]), view)
    assert not np.shares_memory(through(tensor), view)
    assert not np.shares_memory(through(X, resident=["y"]), X)
    assert not np.shares_memory(np.from_dlpack(tensor, copy=True), view)

    source = X.copy()
    borrowed = oarlock.tensor(source, copy=False)
    assert np.shares_memory(np.from_dlpack(borrowed), source)
    del source, tensor
    gc.collect()
    np.testing.assert_array_equal([borrowed.numpy(), view], [X, X])


def test_opencl_memory_is_exported_as_a_copy():
    tensor = oarlock.tensor(X, GPU)
    assert tensor.__dlpack_device__() == (4, 0)
    np.testing.assert_array_equal(np.from_dlpack(tensor, device="cpu"), X)
    with pytest.raises(BufferError, match="copy is False"):
        np.from_dlpack(tensor, device="cpu", copy=False)


def test_mistakes_are_explained():
    with pytest.raises(oarlock.InputError, match=r"expected a tensor as a numpy array .* list"):
        oarlock.tensor([1, 2])
    session = oarlock.Session(STEP)
    with pytest.raises(oarlock.InputError, match=r"'present\*'.*outputs are: 'cache'"):
        session.run({"past": X, "x": X[:1]}, resident=["present*"])
    with pytest.raises(oarlock.InputError, match="resident must be"):
        session.run({"past": X, "x": X[:1]}, resident=[0])
    with pytest.raises(oarlock.InputError, match="wrong shape"):
        session.run({"past": X, "x": oarlock.tensor(X, GPU)})
    with pytest.raises(oarlock.InputError, match="strings stay on the host"):
        oarlock.tensor(np.array(["a"]), GPU)
    with pytest.raises(oarlock.DeviceError, match="no device 'tpu'"):
        oarlock.tensor(X, "tpu")
    with pytest.raises(BufferError, match="string"):
        np.from_dlpack(oarlock.tensor(np.array(["a"])))


def test_running_out_of_device_memory_leaves_the_session_usable():
    model = parse("""(float[1] x, int64[1] n) => (y) {
        wide = Expand(x, n)
        y = Exp(wide)
    }""")
    session = oarlock.Session(model, device=GPU, strict=True)
    feeds = {"x": np.zeros(1, np.float32), "n": np.array([3])}
    with pytest.raises(oarlock.DeviceError, match="out of memory"):
        session.run(feeds | {"n": np.array([2**42])}, resident=["y"])
    assert session.run(feeds)["y"].tolist() == [1, 1, 1]
