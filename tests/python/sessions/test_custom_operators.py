"""Operators that are Python functions. tests/c_api/ has those of C and C++."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import oarlock
from models import build, one_node, parse, random
from processes import run_python

BETWEEN = parse("""(float[n, 4] x) => (float[n, 4] z) {
    [before] a = Relu(x)
    [mine] b = custom.Op<factor = 3.0>(a)
    [after] z = Add(b, x)
}""")
X = random(3, 4)
Z = np.maximum(X, 0) * 3 + X


def scale(x, factor):
    return x * factor


def like_first(first, *_, **__):
    return first


either_way = pytest.mark.parametrize("infer", [None, like_first])


@pytest.fixture
def define():
    yield lambda function, infer=None: oarlock.register_operator(
        "custom", "Op", function, infer=infer
    )
    oarlock.register_operator("custom", "Op", None)


def test_an_unknown_operator_says_how_to_supply_it():
    with pytest.raises(
        oarlock.ModelError, match=r"(?s)custom.Op \(node 'mine'\).*register_operator"
    ):
        oarlock.Session(BETWEEN)


@either_way
@pytest.mark.parametrize("optimize", [False, True])
def test_one_compilation_serves_every_size(define, infer, optimize):
    define(scale, infer)
    session = oarlock.Session(BETWEEN, optimize=optimize)
    for rows in (3, 1, 0):
        assert_allclose(session.run({"x": X[:rows]})["z"], Z[:rows], rtol=1e-6)
    assert ("deferred" in oarlock.compile(BETWEEN).text()) == (infer is None)


def test_attributes_of_every_kind_and_omitted_inputs(define):
    seen = []

    def record(*inputs, **attributes):
        seen.append((inputs, attributes))
        return inputs[1]

    define(record, record)
    plain = {"i": 3, "f": 0.5, "s": "é", "ints": [1, 2], "floats": [1.5], "strings": ["a", ""]}
    table = numpy_helper.from_array(random(40, 40))
    node = helper.make_node("Op", ["", "x"], ["y"], domain="custom", table=table, **plain)
    assert_array_equal(oarlock.Session(build([node], {"x": X}, ["y"])).run({"x": X})["y"], X)
    for inputs, attributes in seen:
        assert inputs[0] is None
        assert (inputs[1].dtype, inputs[1].shape) == (np.float32, (3, 4))
        assert_array_equal(attributes.pop("table"), random(40, 40))
        assert attributes == plain


@pytest.mark.parametrize("infer", [None, lambda x: [(x.dtype, [None]), (np.int64, (None,)), None]])
def test_several_outputs_whose_sizes_depend_on_the_data(define, infer):
    define(lambda x: (*np.unique(x, return_counts=True), "one too many"), infer)
    session = oarlock.Session(
        parse("""(float[n] x) => (float[m] y) {
        values, counts = custom.Op(x)
        weights = Cast<to = 1>(counts)
        y = Mul(values, weights)
    }""")
    )
    for x, y in (([2, 5, 2], [4, 5]), ([1, 1, 1], [3])):
        assert session.run({"x": np.array(x, np.float32)})["y"].tolist() == y


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4, object]
)
def test_element_types_and_strided_results(define, dtype):
    define(lambda x: x.T, lambda x: (x.dtype, x.shape[::-1]))
    x = np.arange(6).reshape(2, 3)
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    nodes = [
        helper.make_node("Op", ["x"], ["t"], domain="custom"),
        helper.make_node("Transpose", ["t"], ["y"]),
    ]
    y = oarlock.Session(build(nodes, {"x": x}, ["y"])).run({"x": x})["y"]
    assert (y.dtype, y.tolist()) == (x.dtype, x.tolist())


def test_sequences_and_optionals(define):
    define(lambda items: ([item + 1 for item in items[::-1]], None))
    model = parse("""(seq(float[n]) items) => (float[n] first, bool has) {
        zero = Constant<value = int64 {0}>()
        turned, nothing = custom.Op(items)
        first = SequenceAt(turned, zero)
        has = OptionalHasElement(nothing)
    }""")
    outputs = oarlock.Session(model).run({"items": [X[0], X[1]]})
    assert_array_equal(outputs["first"], X[1] + 1)
    assert not outputs["has"]


IN_A_LOOP = parse("""(int64 trips, float[n] x) => (float[n] y, float[m, n] rows) {
    y, rows = Loop(trips, "", x) <body = body(int64 i, bool go, float[n] a)
            => (bool on, float[n] b, float[n] row) {
        on = Identity(go)
        one = Constant<value = int64 {1}>()
        is_second = Equal(i, one)
        b = If(is_second) <
            then_branch = yes() => (float[n] c) { [inner] c = custom.Op<factor = 10.0>(a) },
            else_branch = no() => (float[n] d) { d = Add(a, a) }>
        [each] row = custom.Op<factor = -1.0>(b)
    }>
}""")


@either_way
@pytest.mark.parametrize("device", ["cpu", "opencl:0"])
def test_inside_loops_and_branches(define, infer, device):
    define(scale, infer)
    session = oarlock.Session(IN_A_LOOP, device=device, place={"op:Op": "cpu"}, strict=True)
    outputs = session.run({"trips": np.array(3), "x": np.ones(1, np.float32)})
    assert (outputs["y"].tolist(), outputs["rows"].tolist()) == ([40], [[-2], [-20], [-40]])


@either_way
def test_it_runs_on_the_cpu_among_a_gpus_nodes(define, infer):
    define(scale, infer)
    with pytest.warns(UserWarning, match="mine"):
        session = oarlock.Session(BETWEEN, device="opencl:0")
    assert_allclose(session.run({"x": X})["z"], Z, rtol=1e-6)
    assert session.placement.nodes == {"before": "opencl:0", "mine": "cpu", "after": "opencl:0"}
    copies = {(copy.value, copy.target) for copy in session.placement.copies}
    assert copies >= {("a", "cpu"), ("b", "opencl:0")} if infer else ("a", "cpu") in copies
    with pytest.raises(oarlock.DeviceError, match="strict"):
        oarlock.Session(BETWEEN, device="opencl:0", strict=True)
    with warnings.catch_warnings(action="error"):
        oarlock.Session(BETWEEN, device="opencl:0", place={"mine": "cpu"}).run({"x": X})


@either_way
def test_it_runs_on_the_client_among_a_servers_nodes(define, infer):
    define(scale, infer)
    with oarlock.rpc.Server() as server, oarlock.rpc.connect(server.address) as remote:
        session = oarlock.Session(BETWEEN, device=remote.device("cpu"), place={"mine": "cpu"})
        assert_allclose(session.run({"x": X})["z"], Z, rtol=1e-6)
        with pytest.raises(oarlock.ModelError, match=r"custom\.Op"):
            remote.load(BETWEEN)


@either_way
def test_nodes_of_one_name_keep_their_own_attributes(define, infer):
    define(scale, infer)
    model = parse("""(float[n, 4] x) => (float[n, 4] z) {
        [twin] a = custom.Op<factor = 2.0>(x)
        [twin] b = custom.Op<factor = 3.0>(a)
        [call] c = custom.Wrapper<by = 5.0>(b)
        [call] z = custom.Wrapper<by = 7.0>(c)
    }
    <domain: "custom", opset_import: ["custom": 1]>
    Wrapper<by>(p) => (q) { [inner] q = custom.Op<factor: float = @by>(p) }""")
    assert_allclose(oarlock.Session(model).run({"x": X})["z"], X * 210, rtol=1e-6)


@either_way
def test_it_sees_weights_and_their_updates(define, infer):
    define(scale, infer)
    graph = """(float[3, 4] x) => (float[3, 3] z) {
        turned = Transpose(w)
        scaled = custom.Op<factor = 2.0>(turned)
        z = MatMul(x, scaled)
    }"""
    session = oarlock.Session(parse(graph, weights={"w": Z}), weights={"w": Z})
    assert_allclose(session.run({"x": X})["z"], 2 * X @ Z.T, atol=1e-5)
    session.update_weights({"w": X})
    assert_allclose(session.run({"x": X})["z"], 2 * X @ X.T, atol=1e-5)


@either_way
@pytest.mark.parametrize("weights", [None, "weights"])
def test_a_saved_program_holds_only_the_name(define, infer, weights, tmp_path):
    define(scale, infer)
    path = tmp_path / "model.oar"
    oarlock.compile(BETWEEN).save(path, weights=weights and tmp_path / weights)
    define(None)
    program = oarlock.load(path)
    with pytest.raises(oarlock.ModelError, match=r"not registered.*custom.Op.*register_operator"):
        oarlock.Session(program)
    define(lambda x, factor: x * factor * 2)
    session = pickle.loads(pickle.dumps(oarlock.Session(path)))
    assert_allclose(session.run({"x": X})["z"], 2 * Z - X, rtol=1e-6)


def test_one_in_a_deferred_function_is_missed_when_the_session_opens(define, tmp_path):
    define(scale, like_first)
    model = parse("""(float[1, n] x, int64[k] axes) => (float[n] z) {
        y = Squeeze(x, axes)
        z = custom.Op<factor = 2.0>(y)
    }""")
    oarlock.compile(model).save(tmp_path / "model.oar")
    session = oarlock.Session(tmp_path / "model.oar")
    define(None)
    assert_array_equal(session.run({"x": X[:1], "axes": np.array([0])})["z"], X[0] * 2)
    with pytest.raises(oarlock.ModelError, match="not registered"):
        oarlock.Session(tmp_path / "model.oar")


def test_it_replaces_a_built_in_operator_until_it_is_unregistered():
    model = one_node("Relu", {"x": X}, unheard_of=2.0)
    oarlock.register_operator("ai.onnx", "Relu", lambda x, unheard_of: x * unheard_of)
    try:
        assert_array_equal(oarlock.Session(model).run({"x": X})["y"], X * 2)
    finally:
        oarlock.register_operator("", "Relu", None)
    with pytest.raises(oarlock.ModelError, match="unheard_of"):
        oarlock.Session(model)


def test_arrays_are_shared_with_nothing_that_changes(define):
    kept, scratch = [], np.zeros((3, 4), np.float32)

    def keep(x):
        kept.append(x)
        with pytest.raises(ValueError, match="read-only"):
            x[0] = 0
        scratch[:] = x
        return scratch

    define(keep, like_first)
    session = oarlock.Session(
        parse("""(float[3, 4] x) => (float[3, 4] y, float[3, 4] z) {
        y = custom.Op(x)
        a = Neg(y)
        z = custom.Op(a)
    }""")
    )
    x = X.copy()
    first = session.run({"x": x})
    x += 1
    session.run({"x": x})
    assert_array_equal([first["y"], first["z"], kept[0], kept[1]], [X, -X, X, -X])


def too_cold(x, factor):
    raise oarlock.InputError("too cold")


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda x, factor: 1 // 0, oarlock.ModelError, r"ZeroDivisionError.*\n.*test_custom_op"),
        (too_cold, oarlock.InputError, "too cold"),
        (lambda x: x, oarlock.ModelError, "unexpected keyword argument 'factor'"),
        (lambda x, factor: None, oarlock.ModelError, "gave None"),
        (lambda x, factor: (), oarlock.ModelError, "has 1 outputs, but the function gave 0"),
        (lambda x, factor: 1.5, oarlock.ModelError, "output 0 is not an array"),
        (lambda x, factor: x[:1], oarlock.ModelError, r"float32\[3, 4\], but is float32\[1, 4\]"),
        (lambda x, factor: x.astype(float), oarlock.ModelError, "but is float64"),
        (lambda x, factor: [x], oarlock.ModelError, "but is a sequence"),
    ],
)
def test_failures_name_the_node(define, function, kind, message):
    define(function, like_first)
    session = oarlock.Session(BETWEEN)
    with pytest.raises(kind, match=f"node 'mine': custom.Op: .*{message}"):
        session.run({"x": X})
    assert isinstance(session.run_async({"x": X}).exception(), kind)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("float32", "must give"),
        ((np.complex64, [1]), "no element type complex64"),
        ((np.float32, [1.5]), "TypeError"),
        ((np.float32, [2**70]), "too large"),
        ((np.float32, [2**40, 2**40]), "too large"),
    ],
)
def test_a_bad_inference_fails_the_compilation(define, answer, message):
    define(scale, lambda x, factor: answer)
    with pytest.raises(oarlock.ModelError, match=rf"node 'mine' \(Op\): .*{message}"):
        oarlock.compile(BETWEEN)


def test_bad_registrations():
    for arguments in (("custom", "", scale), (None, "Op", scale), ("custom", "Op", 3)):
        with pytest.raises(oarlock.InputError):
            oarlock.register_operator(*arguments)


def test_an_interrupt_is_raised_as_itself(define):
    def interrupt(x, factor):
        raise KeyboardInterrupt

    define(interrupt)
    with pytest.raises(KeyboardInterrupt):
        oarlock.Session(BETWEEN, threads=1).run({"x": X})


def test_many_threads_and_a_session_inside_an_operator(define):
    inner = oarlock.Session(one_node("Mul", {"x": X, "factor": np.float32(0)}))
    define(lambda x, factor: inner.run({"x": x, "factor": np.float32(factor)})["y"])
    with ThreadPoolExecutor(4) as executor:
        session = oarlock.Session(BETWEEN, pool=executor)
        futures = [executor.submit(session.run, {"x": X}) for _ in range(20)]
        futures += [session.run_async({"x": X}) for _ in range(20)]
        for future in futures:
            assert_allclose(future.result()["z"], Z, rtol=1e-6)


def test_the_interpreter_exits_while_operators_run():
    run_python("""
        entered = threading.Semaphore(0)
        def slow(x):
            entered.release()
            time.sleep(0.001)
            return x
        oarlock.register_operator("custom", "Op", slow, infer=lambda x: x)
        session = oarlock.Session(parse('''(int64 trips, float[1] x) => (float[1] y) {
            y = Loop(trips, "", x) <body = body(int64 i, bool go, float[1] a)
                    => (bool on, float[1] b) {
                on = Identity(go)
                b = custom.Op(a)
            }>
        }'''))
        def work():
            try:
                session.run(counter_feeds(FOREVER))
            except oarlock.Cancelled:
                pass
        threading.Thread(target=work, daemon=True).start()
        session.run_async(counter_feeds(FOREVER))
        for _ in range(20):
            entered.acquire()
    """)
