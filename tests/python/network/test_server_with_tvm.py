"""TVM's own client, unchanged, on Oarlock's server."""

import gc

import numpy as np
import pytest
import tvm
import tvm.rpc

import oarlock
from farm import eventually, kill
from models import COUNTER, FOREVER, MLP, MLP_WEIGHTS, mlp, parse, random
from serving import serving

CACHE = "vm.builtin.tensor_cache."
TWO_OUTPUTS = parse("""(float[n] a, float[n] b) => (float[n] sum, float[n] product) {
    sum = Add(a, b)
    product = Mul(a, b)
}""")


@pytest.fixture(scope="module")
def server():
    with serving("--key=board") as served:
        yield served


@pytest.fixture
def remote(server):
    yield tvm.rpc.connect("127.0.0.1", server.port, "board")
    gc.collect()


def put(remote, array):
    return tvm.runtime.tensor(np.asarray(array), remote.cpu())


def load(remote, model, name="model.onnx"):
    remote.upload(bytearray(model), name)
    return remote.load_module(name)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (1500, 1001)])
def test_tensors_travel_both_ways(remote, dtype, shape):
    array = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    tensor = put(remote, array)
    copy = tensor.copyto(tvm.runtime.empty(shape, dtype, remote.cpu()))
    del tensor
    np.testing.assert_array_equal(copy.numpy(), array, strict=True)


def test_values_and_errors(server, remote):
    echo = remote.get_function("oarlock.echo")
    for value in [None, 7, 2.5, "", "a text of some length", b"\0\1", bytes(range(256))]:
        assert echo(value) == value
    with pytest.raises(AttributeError):
        remote.get_function("absent")
    with pytest.raises(tvm.error.RPCError, match="takes 1 arguments"):
        echo()
    assert not remote.cuda(99).exist
    with pytest.raises(tvm.error.RPCError, match="cuda:99"):
        tvm.runtime.empty((1,), "float32", remote.cuda(99))
    with pytest.raises(RuntimeError, match="matches key"):
        tvm.rpc.connect("127.0.0.1", server.port, "other")


def test_files(remote):
    remote.upload(bytearray(b"contents"), "b")
    remote.upload(bytearray(), "a")
    assert remote.listdir(".") == "a,b,"
    assert (remote.download("a"), remote.download("b")) == (b"", b"contents")
    remote.remove("b")
    with pytest.raises(tvm.error.RPCError, match="cannot open 'b'"):
        remote.download("b")
    with pytest.raises(tvm.error.RPCError, match="native code"):
        load(remote, b"\x7fELF" + bytes(100), "library.so")


def test_an_update_keeps_a_copy_and_a_selection_keeps_its_order(remote):
    update, get = (remote.get_function(CACHE + name) for name in ("update", "get"))
    source = put(remote, np.float32([1, 2]))
    update("a", source, False)
    source.copyfrom(np.float32([3, 4]))
    update("b", source)
    del source
    with pytest.raises(tvm.error.RPCError, match="'a'"):
        update("a", put(remote, np.float32([0])), False)
    get("a").copyfrom(np.float32([9, 9]))
    assert get("a").numpy().tolist() == [1, 2]
    assert get("absent") is None

    select = remote.get_function("vm.builtin.param_array_from_cache_by_name_unpacked")
    selection = select("b", "a")
    assert remote.get_function("ffi.ArraySize")(selection) == 2
    assert remote.get_function("ffi.ArrayGetItem")(selection, 0).numpy().tolist() == [3, 4]
    results = load(remote, TWO_OUTPUTS)["main"](selection)
    assert remote.get_function("ffi.ArrayGetItem")(results, 1).numpy().tolist() == [3, 8]
    with pytest.raises(tvm.error.RPCError, match="'c'"):
        select("a", "c")


def test_a_model_runs_and_is_timed(remote):
    module, x = load(remote, MLP), random(3, 64)
    tensor = put(remote, x)
    np.testing.assert_allclose(module(tensor).numpy(), mlp(x), atol=1e-5)
    target = put(remote, np.zeros((3, 32), np.float32))
    module["main"](tensor, target)
    np.testing.assert_allclose(target.numpy(), mlp(x), atol=1e-5)
    timing = module.time_evaluator("main", remote.cpu(), number=2, repeat=3, min_repeat_ms=5)(
        tensor
    )
    assert len(timing.results) == 3 and timing.min > 0
    with pytest.raises(tvm.error.RPCError, match="input 'x' has the wrong shape"):
        module(target)
    with pytest.raises(AttributeError):
        module["absent"]


def test_a_saved_program_runs_with_the_weights_in_the_cache(remote, tmp_path):
    oarlock.compile(MLP).save(tmp_path / "mlp.oar", weights=tmp_path / "weights")
    remote.upload(str(tmp_path / "mlp.oar"))
    for file in (tmp_path / "weights").iterdir():
        remote.upload(str(file), f"cache/{file.name}")
    remote.get_function(CACHE + "load")("cache", 1, 0)
    remote.get_function(CACHE + "update")("w2", put(remote, 2 * MLP_WEIGHTS["w2"]), True)
    x = random(2, 64)
    result = remote.load_module("mlp.oar")(put(remote, x))
    np.testing.assert_allclose(result.numpy(), 2 * mlp(x), atol=1e-5)


def test_a_model_reads_nothing_outside_the_folder(server, remote):
    # As deep as a connection's folder, so that the weights really are where the file says.
    path = server.folder / "a" / "b" / "mlp.oar"
    path.parent.mkdir(parents=True)
    oarlock.compile(MLP).save(path, weights=server.folder / "weights")
    remote.upload(str(path))
    with pytest.raises(tvm.error.RPCError, match="their folder is not known"):
        remote.load_module("mlp.oar")(put(remote, random(1, 64)))


def test_the_virtual_machine(remote):
    machine = tvm.relax.VirtualMachine(load(remote, TWO_OUTPUTS), remote.cpu())
    a, b = put(remote, np.float32([1, 2])), put(remote, np.float32([3, 4]))
    machine.set_input("main", b=b, a=a)
    a.copyfrom(np.float32([0, 0]))
    machine.invoke_stateful("main")
    assert [each.numpy().tolist() for each in machine.get_outputs("main")] == [[4, 6], [3, 8]]
    machine.save_function("main", "saved", a, b, include_return=False)
    assert machine.time_evaluator("saved", remote.cpu())().mean > 0
    assert machine.time_evaluator("invoke_stateful", remote.cpu())("main").mean > 0


def test_an_expired_lease_and_a_crash_are_named():
    with serving() as served:
        with pytest.raises(tvm.error.RPCSessionTimeoutError):
            remote = tvm.rpc.connect("127.0.0.1", served.port, session_timeout=1)
            load(remote, COUNTER)(put(remote, FOREVER), put(remote, np.float32([0])))
        eventually(lambda: not served.workers())
        remote = tvm.rpc.connect("127.0.0.1", served.port)
        echo = remote.get_function("oarlock.echo")
        eventually(served.workers)
        kill(*served.workers())
        with pytest.raises(tvm.error.RPCError, match="worker was killed"):
            echo(1)
