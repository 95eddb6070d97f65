"""Valid inputs for each fuzz target to start from."""

import contextlib
import hashlib
import io
import json
import ssl
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from safetensors.numpy import save as to_safetensors

import oarlock
from models import RELU, parse, random
from oarlock import rpc, weights
from onnx_cases import node_case, node_case_names, structured_case
from random_graphs.generate import PATTERNS, random_graph, single_pattern
from saved_files import SAMPLE, contents_of
from serving import (
    ALLOCATE,
    COPY_FROM,
    CPU,
    EXCEPTION,
    FREE_DATA,
    Proxy,
    descriptor,
    greeting,
    integer,
    packet,
    pointer,
    sequence,
    serving,
)

LONGEST = 8192
ARRAYS = {
    "matrix": random(2, 3),
    "scalar": np.array(7, np.int64),
    "empty": np.zeros((0, 2), np.float16),
    "mask": np.array([True, False]),
    "brain": random(3).astype(ml_dtypes.bfloat16),
}


def _with_constant_integers(case):
    """Made-up axes and shapes would seldom be valid, so a node test keeps its own."""
    model = onnx.load_from_string(case.model)
    for value, array in zip(list(model.graph.input), case.data_sets[0][0], strict=True):
        if isinstance(array, np.ndarray) and array.dtype == np.int64:
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
            model.graph.input.remove(value)
    return model.SerializeToString()


def onnx_files():
    models = [SAMPLE, structured_case().model]
    models += [single_pattern(name, None, seed).model() for name in PATTERNS for seed in range(2)]
    models += [random_graph(seed).model() for seed in range(40)]
    by_operator = {}
    for name in node_case_names():
        case = node_case(name)
        if "expanded" not in name and len(case.model) < LONGEST:
            operator = onnx.load_from_string(case.model).graph.node[0].op_type
            by_operator.setdefault(operator, []).append(case)
    for cases in by_operator.values():
        models += [_with_constant_integers(case) for case in cases[:: 1 + len(cases) // 2]]
    return [model if isinstance(model, bytes) else model.SerializeToString() for model in models]


def oar_files():
    for model in onnx_files():
        with contextlib.suppress(oarlock.ModelError):
            yield contents_of(oarlock.compile(model))


def manifests():
    for encoding in ("raw", "f32-to-bf16"):
        with tempfile.TemporaryDirectory() as folder:
            weights.save(ARRAYS, folder, encoding=encoding)
            shard = Path(folder, "params_shard_0.bin").read_bytes()
            yield Path(folder, "tensor-cache.json").read_bytes() + b"\0" + shard
    index = {"weight_map": dict.fromkeys(ARRAYS, "params_shard_0.bin")}
    yield json.dumps(index).encode() + b"\0" + to_safetensors(ARRAYS)


def safetensors_files():
    yield to_safetensors(ARRAYS, {"format": "pt"})
    for name, array in ARRAYS.items():
        yield to_safetensors({name: array})


def numpy_files():
    spellings = [np.asfortranarray(random(2, 3)), random(2).astype(">f4"), np.array(["é", "ab"])]
    for array in [*ARRAYS.values(), *spellings, np.array([b"ab"])]:
        for version in (1, 2, 3):
            file = io.BytesIO()
            np.lib.format.write_array(file, array, (version, 0))
            yield file.getvalue()
    for save in (np.savez, np.savez_compressed):
        file = io.BytesIO()
        save(file, x=ARRAYS["matrix"], y=ARRAYS["scalar"])
        yield file.getvalue()


def _recorded(server, talk):
    with Proxy(server) as proxy, rpc.connect(proxy.address) as remote:
        talk(remote)
    return bytes(proxy.requests[len(greeting()) :])


def _whole_files(remote):
    def call(name, *arguments):
        return remote.function(f"tvm.rpc.server.{name}")(*arguments)

    call("upload", "models/relu.onnx", RELU)
    call("listdir", "models")
    call("download", "models/relu.onnx")
    call("load_module", "models/relu.onnx")["main"](random(2))
    call("remove", "models/relu.onnx")


def _uploaded_cache(remote):
    manifest, _, shard = next(manifests()).partition(b"\0")
    remote.function("tvm.rpc.server.upload")("w/tensor-cache.json", manifest)
    remote.function("tvm.rpc.server.upload")("w/params_shard_0.bin", shard)
    remote.function("vm.builtin.tensor_cache.load")("w", 1, 0)
    remote.function("vm.builtin.param_array_from_cache_by_name")(["matrix"])


def _resumed_upload(remote):
    def call(name, *arguments):
        return remote.function(f"oarlock.upload.{name}")(*arguments)

    data = b"stored once"
    offer = (call("folder"), "a/file", hashlib.sha256(data).hexdigest(), len(data))
    stalled, _ = call("begin", *offer)
    call("append", stalled, data[:4])
    upload, offset = call("begin", *offer)
    call("append", upload, data[offset:])
    call("finish", upload)
    call("begin", *offer)


def conversations():
    def echo(value):
        return lambda remote: remote.function("oarlock.echo")(value)

    def compute(node):
        model = parse(f"(float[n, 2, 3, 3] x) => (y) {{ y = {node} }}")
        feeds = {"x": random(2, 2, 3, 3)}
        return lambda remote: oarlock.Session(model, device=remote.device()).run(feeds)

    values = [[None, 1, 2.5, "text", b"bytes", [[]]], list(ARRAYS.values()), np.array(["a", ""])]
    nodes = [
        "Add(x, x)",
        "MatMul(x, x)",
        "Conv(x, x)",
        "Softmax(x)",
        "ReduceMax(x)",
        "Transpose(x)",
    ]
    nodes += ["MaxPool<kernel_shape = [2, 2]>(x)", "Concat<axis = 1>(x, x)"]
    with serving() as server:
        files = [_whole_files, _uploaded_cache, _resumed_upload]
        for talk in [*map(echo, values), *map(compute, nodes), *files]:
            yield _recorded(server, talk)
    yield (
        packet(ALLOCATE, sequence(CPU, integer(64)))
        + packet(COPY_FROM, descriptor(1, [4]) + (16).to_bytes(8, "little"))
        + packet(FREE_DATA, sequence(CPU, pointer(1)))
    )
    yield packet(EXCEPTION, b"InputError: why")


def handshakes():
    for text in ("client:", "client:key:01ab -x -timeout=1.5e3", "server:key"):
        yield greeting(text)
    yield greeting() + packet(ALLOCATE)
    sent = ssl.MemoryBIO()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
        ssl.MemoryBIO(), sent, server_hostname="a"
    )
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    yield sent.read()


def tracker_messages():
    server = {"key": "server:k", "addr": [None, 9090], "heartbeat": 5}
    requests = [[1], [5, server], [3, "k", [9090, "k:1"], None], [7], [4, "k", "", 1], [6], [2]]
    requests += [[4, "k", "", 2], [3, "k", [9091, "k:2"], "127.0.0.1"]]
    summary = {"queue_info": {"k": {"free": 1, "pending": 0}}, "server_info": [server]}
    replies = [0, -1, [0, ["127.0.0.1", 9090, "k:1"]], [0, summary], ["k:1"]]
    for messages in (requests, replies):
        yield "\n".join(map(json.dumps, messages)).encode()


SEEDS = {
    "onnx": onnx_files,
    "oar": oar_files,
    "manifest": manifests,
    "safetensors": safetensors_files,
    "npy": numpy_files,
    "rpc": conversations,
    "handshake": handshakes,
    "tracker": tracker_messages,
}
