"""Sessions whose weights come from elsewhere, and change."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors.numpy import save_file

import oarlock
from comparing import difference, noting
from models import MLP, MLP_WEIGHTS, parse, random
from oarlock import weights
from processes import run_cli, run_python
from random_graphs.generate import random_graph

X = random(3, 64)
OTHER = {"w1": random(64, 256, seed=3) / 8, "w2": random(256, 32, seed=4) / 16}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_computes(session, arrays):
    expected = np.maximum(X @ arrays["w1"], 0) @ arrays["w2"]
    np.testing.assert_allclose(session.run({"x": X})["y"], expected, atol=1e-4)


def edited(model, arrays):
    proto = onnx.load_from_string(model)
    for tensor in proto.graph.initializer:
        if tensor.name in arrays:
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(arrays[tensor.name]), tensor.name))
    return proto.SerializeToString()


def assert_like_fresh(session, model, arrays, *all_feeds):
    fresh = oarlock.Session(edited(model, arrays))
    for feeds in all_feeds:
        assert difference(session.run(feeds).values(), fresh.run(feeds).values()) is None


def prepared_by(session, arrays):
    """Updates, and gives the number of tensors that were prepared again."""
    return session._update_weights(weights.Cache(arrays)._native)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("form", ["folder", "manifest", "safetensors", "cache", "dict"])
def test_weights_come_in_any_form_and_are_pickled(form, optimize):
    weights.save(OTHER | {"for another model": X}, "cache")
    save_file(OTHER, "w.safetensors")
    source = {
        "folder": "cache",
        "manifest": "cache/tensor-cache.json",
        "safetensors": "w.safetensors",
        "cache": weights.load("cache"),
        "dict": OTHER,
    }[form]
    session = oarlock.Session(oarlock.compile(MLP, optimize=optimize), weights=source)
    assert_computes(session, OTHER)
    assert_computes(pickle.loads(pickle.dumps(session)), OTHER)
    change = {"w2": MLP_WEIGHTS["w2"]}
    session.update_weights(change)
    for _ in range(3):
        assert_computes(session, OTHER | change)
        session = pickle.loads(pickle.dumps(session))
    session.update_weights("w.safetensors")
    assert_computes(session, OTHER)


def test_a_dict_may_leave_names_out_but_not_misspell_them():
    some = {"w1": OTHER["w1"]}
    assert_computes(oarlock.Session(MLP, weights=some), MLP_WEIGHTS | some)
    with pytest.raises(oarlock.InputError, match="no weight named 'W2'"):
        oarlock.Session(MLP, weights={"W2": OTHER["w2"]})
    weights.save(some, "cache")
    with pytest.raises(oarlock.InputError, match="missing: 'w2'"):
        oarlock.Session(MLP, weights="cache")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w2": OTHER["w2"].T}, r"'w2' has the wrong shape: expected float32\[256, 32\]"),
        ({"w2": OTHER["w2"].astype(np.float64)}, r"'w2' has the wrong type.*float64"),
        ({"w3": X}, "'w3'"),
        ({"w2": None}, "'w2'"),
    ],
)
def test_what_does_not_fit_is_refused_and_changes_nothing(change, message):
    with pytest.raises(oarlock.InputError, match=message):
        oarlock.Session(MLP, weights=OTHER | change)
    session = oarlock.Session(MLP, weights=MLP_WEIGHTS)
    with pytest.raises(oarlock.InputError, match=message):
        session.update_weights(OTHER | change)
    assert_computes(session, MLP_WEIGHTS)


def test_updating_needs_a_session_with_weights():
    with pytest.raises(oarlock.InputError, match="weights="):
        oarlock.Session(MLP).update_weights(OTHER)


def test_a_saved_program_binds_updates_and_pickles():
    oarlock.compile(MLP).save("apart.oar", weights="own")
    weights.save(OTHER, "other")
    change = {"w1": MLP_WEIGHTS["w1"] * 2}
    for source, arrays in [(None, MLP_WEIGHTS), ("other", OTHER), (OTHER | {"more": X}, OTHER)]:
        session = oarlock.Session("apart.oar", weights=source)
        assert_computes(session, arrays)
        session.update_weights(change)
        assert_computes(pickle.loads(pickle.dumps(session)), arrays | change)
    with pytest.raises(oarlock.InputError, match="missing: 'w2'"):
        oarlock.Session("apart.oar", weights=change)
    oarlock.compile(MLP).save("whole.oar")
    with pytest.raises(oarlock.InputError, match="save it with weights="):
        oarlock.Session("whole.oar", weights=OTHER)


def test_weights_on_a_device_are_bound_and_updated():
    weights.save(OTHER, "cache")
    change = {"w1": MLP_WEIGHTS["w1"]}
    for options in ({"device": "opencl:0"}, {"place": {"first": "opencl:0"}}):
        session, twin = (oarlock.Session(MLP, weights="cache", **options) for _ in range(2))
        assert_computes(session, OTHER)
        assert prepared_by(session, change) == 1
        assert_computes(session, OTHER | change)
        assert_computes(twin, OTHER)


def test_a_damaged_shard_fails_opening_and_updating():
    weights.save(OTHER, "cache", shard_mb=0.01)
    with open("cache/params_shard_1.bin", "r+b") as shard:
        shard.write(b"\1")
    session = oarlock.Session(MLP, weights={})
    for attempt in (session.update_weights, lambda path: oarlock.Session(MLP, weights=path)):
        with pytest.raises(oarlock.ModelError, match=r"params_shard_1\.bin"):
            attempt("cache")
    assert_computes(session, MLP_WEIGHTS)
    assert_computes(oarlock.Session(MLP, weights="cache", verify=False), OTHER)


def test_a_session_keeps_its_own_weights():
    arrays = {name: array.copy() for name, array in OTHER.items()}
    weights.save(OTHER, "cache")
    cache = weights.load("cache")
    sessions = [oarlock.Session(MLP, weights=w, optimize=False) for w in (arrays, cache, {})]
    sessions[-1].update_weights(arrays)
    for array in arrays.values():
        array[...] = 0
    cache.clear()
    weights.save(MLP_WEIGHTS, "cache")
    for session in sessions:
        assert_computes(session, OTHER)


def test_a_baked_in_constant_may_be_given_but_not_changed():
    arrays = {"shape": np.array([2, 3]), "factor": np.float32(0.1), "w": random(3)}
    model = parse(
        "(float[6] x) => (y) { a = Reshape(x, shape) b = Mul(a, factor) y = Add(b, w) }",
        weights=arrays,
    )
    for encoding in ("raw", "f32-to-bf16"):
        weights.save(arrays, "cache", encoding=encoding)
        session = oarlock.Session(model, weights="cache")
    session.update_weights(arrays)
    for name, value in {"shape": np.array([3, 2]), "factor": np.float32(2)}.items():
        with pytest.raises(oarlock.InputError, match=f"'{name}' is baked"):
            session.update_weights({"w": random(3, seed=1), name: value})
        with pytest.raises(oarlock.InputError, match=f"'{name}' is baked"):
            oarlock.Session(model, weights={name: value})
    assert_like_fresh(session, model, {}, {"x": random(6)})


@pytest.mark.parametrize(
    ("body", "x", "w"),
    [
        ("y = Gemm(x, w, b)", (5, 8), (8, 1)),
        ("p = MatMul(x, w) q = Add(p, b) y = Sigmoid(q)", (2, 5, 8), (8, 1)),
        ("y = Conv(x, w, b)", (1, 4, 6, 6), (1, 4, 3, 3)),
    ],
)
def test_the_bias_of_a_single_output_is_a_weight(body, x, w):
    graph = f"(float{list(x)} x) => (y) {{ {body} }}"
    model = parse(graph, weights={"w": random(*w), "b": random(1)})
    change = {"b": np.array([-2], np.float32)}
    assert_like_fresh(oarlock.Session(model, weights=change), model, change, {"x": random(*x)})


def test_equal_weights_stay_apart():
    model = parse(
        "(float[2, 4] x) => (y, z) { y = MatMul(x, a) z = MatMul(x, b) }",
        weights={"a": random(4, 4), "b": random(4, 4)},
    )
    change = {"b": random(4, 4, seed=1)}
    assert_like_fresh(oarlock.Session(model, weights=change), model, change, {"x": random(2, 4)})


def test_only_what_depends_on_a_change_is_prepared_again():
    arrays = {name: random(8, 8, seed=i) for i, name in enumerate("abcde")}
    model = parse(
        """(float[2, 8] x) => (p, q, r, s) {
            shared = Exp(a)
            ab = Mul(shared, b)
            ac = Mul(shared, c)
            p = MatMul(x, ab)
            q = MatMul(x, ac)
            r = MatMul(x, d)
            s = MatMul(x, e)
        }""",
        weights=arrays,
    )
    session = oarlock.Session(model, weights={})
    for names, count in [("b", 1), ("c", 1), ("a", 2), ("d", 1), ("ae", 3), ("", 0)]:
        change = {name: arrays[name].T * 0.5 for name in names}
        assert prepared_by(session, change) == count
        arrays |= change
        assert_like_fresh(session, model, arrays, {"x": random(2, 8)})


def test_deferred_functions_see_the_weights_and_are_not_compiled_again():
    model = parse(
        """(float[] x, bool which) => (y) {
            t = Transpose(a)
            alias = Identity(b)
            p = MatMul(x, t)
            q = Add(p, alias)
            y = If(which) <
                then_branch = first() => (r) { r = MatMul(q, c) },
                else_branch = second() => (s) <float[4] inner = {1, 2, 3, 4}> { s = Mul(q, inner) }
            >
        }""",
        weights={"a": random(4, 3), "b": random(4), "c": random(4, 4)},
    )
    a, b, c = random(4, 3, seed=1), random(4, seed=2), random(4, 4, seed=3)
    session = oarlock.Session(model, weights={"a": a, "b": b})
    session.run({"x": random(2, 3), "which": np.array(True)})
    assert prepared_by(session, {"c": c, "inner": b}) == 2
    for x in (random(2, 3), random(2, 2, 3)):
        for which, y in [(True, (x @ a.T + b) @ c), (False, (x @ a.T + b) * b)]:
            actual = session.run({"x": x, "which": np.array(which)})["y"]
            np.testing.assert_allclose(actual, y, atol=1e-5)


def test_a_deferred_function_that_baked_a_weight_in_is_compiled_again():
    model = parse(
        """(float[] x, bool which) => (y) {
            p = Relu(x)
            y = If(which) <
                then_branch = first() => (r) <float k = {2}> { r = Mul(p, k) },
                else_branch = second() => (s) { s = Neg(p) }
            >
        }"""
    )
    session = oarlock.Session(model, weights={})
    feeds = {"x": np.ones(2, np.float32), "which": np.array(True)}
    assert session.run(feeds)["y"].tolist() == [2, 2]
    session.update_weights({"k": np.float32(5)})
    assert session.run(feeds)["y"].tolist() == [5, 5]


def test_the_general_form_sees_the_weights():
    model = parse(
        "(float[n, 4] x, float[n, 4] z, float[4] b) => (y) { p = MatMul(x, w) y = Sum(p, z, b) }",
        weights={"w": random(4, 4), "b": random(4)},
    )
    usual = {"x": random(3, 4), "z": random(3, 4)}
    all_feeds = [usual, usual | {"z": random(1, 4)}, usual | {"b": random(4, seed=9)}]
    session = oarlock.Session(model, weights={})
    for seed in (1, 2):
        change = {"w": random(4, 4, seed=seed), "b": random(4, seed=seed)}
        session.update_weights(change)
        assert_like_fresh(session, model, change, *all_feeds)


def test_a_name_that_two_subgraphs_use_is_refused():
    model = parse(
        """(float[2] x, bool which) => (y) {
            y = If(which) <
                then_branch = first() => (r) <float[2] k = {1, 2}> { r = Mul(x, k) },
                else_branch = second() => (s) <float[2] k = {3, 4}> { s = Mul(x, k) }
            >
        }"""
    )
    with pytest.raises(oarlock.InputError, match="'k' cannot be replaced"):
        oarlock.Session(model, weights={"k": random(2)})


@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_an_update_gives_what_compiling_the_edited_model_does(count):
    taken = refused = 0
    for seed in range(count):
        with noting(f"seed {seed}"):
            graph = random_graph(seed)
            model = graph.model()
            if seed % 2:
                oarlock.compile(model).save("model.oar", weights="cache")
            session = (
                oarlock.Session("model.oar") if seed % 2 else oarlock.Session(model, weights={})
            )
            session.run(graph.feeds[0])
            changes = {}
            source = onnx.load_from_string(model).graph
            resizes = [node for node in source.node if node.op_type == "Resize"]
            scales = {name for node in resizes for name in node.input[1:]}
            for tensor in source.initializer:
                old = numpy_helper.to_array(tensor)
                if old.dtype != np.float32 or tensor.name in scales or graph.chance(0.3):
                    continue
                change = {tensor.name: np.asarray(old * np.float32(0.75))}
                try:
                    session.update_weights(change)
                except oarlock.InputError as error:
                    assert f"'{tensor.name}' is baked" in str(error)
                    refused += old.size > 1
                else:
                    changes |= change
                    taken += old.size > 1
            assert_like_fresh(session, model, changes, *graph.feeds)
    assert taken > count and refused < 0.02 * taken


def test_a_run_sees_all_of_the_old_weights_or_all_of_the_new():
    def version(number):
        return {name: np.eye(16, dtype=np.float32) * number for name in "abc"}

    model = parse(
        """(float[1, 16] x, float[] unranked) => (p, q, r) {
            p = MatMul(x, a)
            q = MatMul(x, b)
            r = MatMul(unranked, c)
        }""",
        weights=version(0),
    )
    session = oarlock.Session(model, weights={})
    feeds = dict.fromkeys(["x", "unranked"], np.ones((1, 16), np.float32))
    finished = threading.Event()

    def keep_running(run):
        while not finished.is_set():
            assert len(np.unique(list(run(feeds).values()))) == 1

    def keep_updating(first):
        for number in range(first, first + 100):
            session.update_weights(version(number))

    with ThreadPoolExecutor(4) as pool:
        runs = (session.run, lambda feeds: session.run_async(feeds).result())
        runners = [pool.submit(keep_running, run) for run in runs]
        try:
            list(pool.map(keep_updating, (100, 200)))
            session.update_weights(version(7))
            assert np.unique(list(session.run(feeds).values())) == [7]
        finally:
            finished.set()
        for runner in runners:
            runner.result()


def test_updates_of_different_weights_at_once_are_all_kept():
    session = oarlock.Session(MLP, weights={})

    def update(name):
        for factor in range(40, 0, -1):
            session.update_weights({name: OTHER[name] * factor})

    with ThreadPoolExecutor() as pool:
        list(pool.map(update, OTHER))
    assert_computes(session, OTHER)


@pytest.mark.unsanitized
def test_many_updates_do_not_grow_memory():
    growth = run_python("""
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        w = random(512, 512)
        graph = "(float[1, 512] x, float[] z) => (p, q) { p = MatMul(x, a) q = MatMul(z, b) }"
        model = parse(graph, weights={"a": w, "b": w})
        session = oarlock.Session(model, weights={})
        for round in range(120):
            if round == 20:
                before = resident()
            session.update_weights({"ab"[round % 2]: w})
            session.run({"x": w[:1], "z": w[:1]})
        print(resident() - before)
    """)
    assert int(growth) < 16 << 20


@pytest.mark.unsanitized
def test_weights_that_are_used_as_they_are_stay_in_their_file():
    table = random(2048, 4096)
    weights.save({"table": table}, "cache")
    with open("model.onnx", "wb") as file:
        graph = "(int64[n] ids) => (y) { y = Gather(table, ids) }"
        file.write(parse(graph, weights={"table": np.zeros_like(table)}))
    printed = run_python("""
        def own_kib():
            return next(int(x.split()[1]) for x in open("/proc/self/status") if "RssAnon" in x)

        before = own_kib()
        session = oarlock.Session("model.onnx", weights="cache", threads=1)
        print(session.run({"ids": np.array([7])})["y"][0, 0], own_kib() - before)
    """).split()
    assert np.float32(printed[0]) == table[7, 0]
    assert int(printed[1]) * 1024 < table.nbytes / 2


def test_the_command_line_takes_weights():
    with open("mlp.onnx", "wb") as file:
        file.write(MLP)
    np.save("x.npy", X)
    weights.save(OTHER, "cache")
    run_cli("run", "mlp.onnx", "-i", "x=x.npy", "--weights", "cache", "-o", "out")
    expected = np.maximum(X @ OTHER["w1"], 0) @ OTHER["w2"]
    np.testing.assert_allclose(np.load("out/y.npy"), expected, atol=1e-4)
    for command in ("bench", "profile"):
        run_cli(command, "mlp.onnx", "--weights", "cache", "--runs", 1)
        assert "absent" in run_cli(command, "mlp.onnx", "--weights", "absent", status=1).stderr
