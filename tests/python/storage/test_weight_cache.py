"""Weight caches as files: TVM's format in both directions, safetensors, and faults."""

import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import oarlock
from models import MLP, MLP_WEIGHTS, random
from oarlock import weights
from processes import PACKAGES, PATIENCE, run_cli, run_python
from saved_files import SAMPLES

MANIFEST = Path("cache/tensor-cache.json")
KIB = 1 / 1024
COMMON = {
    "odd": np.arange(3, dtype=np.int8),
    "layer.0/é": random(17, 31),
    "scalar": np.array(2.5, np.float32),
    "half": random(5).astype(np.float16),
    "brain": random(2, 3).astype(ml_dtypes.bfloat16),
    "mask": np.array([True, False, True]),
    "ids": np.arange(300, dtype=np.int64),
    "double": random(3).astype(np.float64),
    "empty": np.zeros((0, 4), np.float32),
}
ARRAYS = COMMON | {"eight": random(7).astype(ml_dtypes.float8_e4m3fn)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tvm():
    import tvm.contrib.tvmjs

    return tvm


def assert_same(actual, expected):
    def facts(arrays):
        return {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}

    assert facts(actual) == facts(expected)


def filled(value, count=4):
    """Each gets a shard of its own from `save`."""
    return {f"w_{i}": np.full(1000, value + i, np.float32) for i in range(count)}


def save(arrays):
    weights.save(arrays, "cache", shard_mb=4 * KIB)


def edit_manifest(change):
    manifest = json.loads(MANIFEST.read_text())
    change(manifest["records"])
    MANIFEST.write_text(json.dumps(manifest))


def flip_a_bit(path):
    contents = bytearray(Path(path).read_bytes())
    contents[100] ^= 4
    Path(path).write_bytes(contents)


def assert_no_litter():
    shards = [shard["dataPath"] for shard in json.loads(MANIFEST.read_text())["records"]]
    assert sorted(os.listdir("cache")) == sorted([MANIFEST.name, *shards])


def test_arrays_come_back_in_order_from_shards_of_the_size_asked_for():
    arrays = ARRAYS | {"strided": random(9, 7).T[::-1], "four": np.array([-8, 7], ml_dtypes.int4)}
    weights.save(iter(arrays.items()), "cache", shard_mb=KIB, metadata={"step": [1]})
    cache = weights.load("cache")
    assert_same(cache, arrays)
    assert (list(cache), cache.metadata) == (list(arrays), {"step": [1]})
    assert_same(pickle.loads(pickle.dumps(cache)), arrays)
    for shard in json.loads(MANIFEST.read_text())["records"]:
        assert shard["nbytes"] <= 1024 or sum(r["nbytes"] > 0 for r in shard["records"]) == 1
        contents = Path("cache", shard["dataPath"]).read_bytes()
        assert shard["md5sum"] == hashlib.md5(contents).hexdigest()


def test_arrays_are_mapped_and_read_only():
    save(filled(0))
    cache = weights.load("cache")
    assert np.shares_memory(cache["w_1"], cache["w_1"])
    with pytest.raises(ValueError, match="WRITEABLE"):
        cache["w_1"].setflags(write=True)


def test_editing_and_selecting():
    save(filled(0))
    cache = weights.load("cache")
    source = np.ones(3)
    cache.update("new", source)
    source[:] = 5
    with pytest.raises(oarlock.InputError, match=r"'w_0'.*override"):
        cache.update("w_0", source)
    cache.update("w_0", source, override=True)
    del source
    assert [array[0] for array in cache.select("w_2", "new", "w_0")] == [2, 1, 5]
    kept = cache["w_2"]
    cache.remove("w_2")
    cache.remove("w_2")
    assert [array[0] for array in cache.select_numbered("w")] == [5, 1]
    with pytest.raises(oarlock.InputError, match="'w_2'"):
        cache.select("w_1", "w_2")
    with pytest.raises(KeyError):
        cache["w_2"]
    cache.clear()
    assert (len(cache), kept[-1]) == (0, 2)
    assert_same(weights.load("cache"), filled(0))


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([("a", np.ones(9)), ("a", np.ones(1))], {}, "two weights are named 'a'"),
        ({"a": np.ones(9), "b": np.array(["text"])}, {}, "'b' holds strings"),
        ({"a": [1.0]}, {}, "'a' must be a numpy array"),
        ({"a": np.ones(1, complex)}, {}, "'a'.*complex"),
        ({1: np.ones(1)}, {}, "must be a string"),
        ({"\udcff": np.ones(1)}, {}, "UTF-8"),
        ({}, {"encoding": "bf16"}, "encoding"),
        ({}, {"shard_mb": 0}, "shard_mb"),
        ({}, {"metadata": json.loads("[" * 200 + "]" * 200)}, "nested more than 200 deep"),
    ],
)
def test_a_refused_save_changes_nothing(arrays, options, message):
    save(filled(0))
    with pytest.raises(oarlock.InputError, match=message):
        weights.save(arrays, "cache", **{"shard_mb": 1e-6} | options)
    assert_same(weights.load("cache"), filled(0))
    assert_no_litter()


# The format, which is fixed

SAVED = SAMPLES / "weights"
SAVED_TYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
    float6_e2m3fn float6_e3m2fn float4_e2m1fn int4 uint4 int2 uint2"""
SAVED_ARRAYS = {name: np.array([[1, 2, 4]]).astype(name) for name in SAVED_TYPES.split()}
SAVED_ARRAYS |= {'scalar "é"': np.array(7, np.int64), "empty": np.zeros((0, 4), np.float32)}
SAVED_OPTIONS = {"shard_mb": KIB, "encoding": "f32-to-bf16", "metadata": {"step": [1, "é"]}}


def test_a_cache_of_the_first_release_opens():
    """Never write tests/python/saved/weights again: people have such caches."""
    cache = weights.load(SAVED)
    assert_same(cache, SAVED_ARRAYS)
    assert (list(cache), cache.metadata) == (list(SAVED_ARRAYS), SAVED_OPTIONS["metadata"])


def test_what_is_written_is_what_the_first_release_wrote():
    def contents(folder):
        return {
            path.name: json.loads(path.read_bytes())
            if path.suffix == ".json"
            else path.read_bytes()
            for path in Path(folder).iterdir()
        }

    weights.save(SAVED_ARRAYS, "cache", **SAVED_OPTIONS)
    assert contents("cache") == contents(SAVED)
    weights.save({"several pieces": np.arange(300_000, dtype=np.int64)}, "cache")
    (shard,) = json.loads(MANIFEST.read_text())["records"]
    assert shard["xxh3sum"] == "52fad39a4752507a39012f3ee1fd1683"


def test_a_later_writer_may_add_members_and_gets_refused_for_a_new_format():
    save(filled(0))
    manifest = json.loads(MANIFEST.read_text())
    for part in (manifest, manifest["records"][0], manifest["records"][0]["records"][0]):
        part["later"] = {"any": [1, None]}
    MANIFEST.write_text(json.dumps(manifest))
    assert_same(weights.load("cache"), filled(0))
    edit_manifest(lambda shards: shards[0].update(format="zstd-shard"))
    with pytest.raises(oarlock.ModelError, match="the format 'zstd-shard' is not 'raw-shard'"):
        weights.load("cache")


# TVM


def narrowed(arrays):
    return {
        name: a.astype(ml_dtypes.bfloat16).astype(np.float32) if a.dtype == np.float32 else a
        for name, a in arrays.items()
    }


@pytest.mark.parametrize("encoding", ["raw", "f32-to-bf16"])
def test_tvm_reads_ours(tvm, encoding):
    weights.save(ARRAYS, "cache", shard_mb=KIB, encoding=encoding)
    expected = ARRAYS if encoding == "raw" else narrowed(ARRAYS)
    by_python, _ = tvm.contrib.tvmjs.load_tensor_cache("cache", tvm.cpu())
    tvm.get_global_func("vm.builtin.tensor_cache.load")("cache", 1, 0)
    by_cpp = {name: tvm.get_global_func("vm.builtin.tensor_cache.get")(name) for name in ARRAYS}
    tvm.get_global_func("vm.builtin.tensor_cache.clear")()
    for tensors in (by_python, by_cpp):
        assert_same({name: tensor.numpy() for name, tensor in tensors.items()}, expected)


@pytest.mark.parametrize("manifest", ["tensor-cache.json", "ndarray-cache.json"])
@pytest.mark.parametrize("encoding", ["raw", "f32-to-bf16"])
def test_we_read_tvms(tvm, encoding, manifest):
    tvm.contrib.tvmjs.dump_tensor_cache(ARRAYS, "cache", encoding, shard_cap_mb=2 * KIB)
    MANIFEST.rename(Path("cache", manifest))
    cache = weights.load("cache")
    assert_same(cache, ARRAYS if encoding == "raw" else narrowed(ARRAYS))
    assert all(array.flags.aligned for array in cache.values())


def test_narrowing_agrees_with_tvm_bit_for_bit(tvm):
    edges = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F7EFFFF, 0x7F800001, 0xFF7F8000]
    bits = [*edges, *np.random.default_rng(0).integers(0, 2**32, 5000)]
    arrays = {"x": np.array(bits, np.uint32).view(np.float32)}
    weights.save(arrays, "cache", encoding="f32-to-bf16")
    tvm.contrib.tvmjs.dump_tensor_cache(arrays, "theirs")
    for name in ("tensor-cache.json", "tensor-cache-b16.json"):
        assert_same(weights.load(f"cache/{name}"), weights.load(f"theirs/{name}"))


def test_tvm_may_edit_our_cache_in_place(tvm):
    save(filled(0))
    changes = {"w_1": random(1000), "more": random(3)}
    tvm.contrib.tvmjs.dump_tensor_cache(changes, "cache", "raw", update_if_exists=True)
    assert_same(weights.load("cache"), filled(0) | changes)


def test_metadata_may_hold_what_only_python_calls_json(tvm):
    metadata = {"limit": -np.inf, "loss": np.nan, "text": '\\" NaN ['}
    tvm.contrib.tvmjs.dump_tensor_cache(filled(0), "cache", meta_data=metadata)
    assert weights.load("cache").metadata == metadata | {"limit": None, "loss": None}


def test_narrow_integers_may_be_packed():
    weights.save({"q": np.array([0x8F, 0x07], np.uint8)}, "cache")
    edit_manifest(lambda shards: shards[0]["records"][0].update(dtype="int4", shape=[3]))
    assert weights.load("cache")["q"].tolist() == [-1, -8, 7]


# safetensors


def test_safetensors():
    os.mkdir("one")
    save_file(COMMON, "one/model.safetensors", {"format": "pt"})
    for path in ("one", "one/model.safetensors"):
        assert_same(weights.load(path), COMMON)
    assert weights.load("one").metadata == {"format": "pt"}
    whole = Path("one/model.safetensors").read_bytes()
    for size in [*range(0, len(whole), 97), len(whole) - 1]:
        Path("cut.safetensors").write_bytes(whole[:size])
        with pytest.raises(oarlock.ModelError, match=r"cut\.safetensors"):
            weights.load("cut.safetensors")


def write_sharded_safetensors(arrays):
    os.mkdir("hub")
    places = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(arrays)}
    for part in set(places.values()):
        save_file({name: arrays[name] for name in arrays if places[name] == part}, f"hub/{part}")
    Path("hub/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def test_sharded_safetensors():
    write_sharded_safetensors(COMMON)
    assert_same(weights.load("hub"), COMMON)
    os.remove("hub/part-1.safetensors")
    with pytest.raises(oarlock.ModelError, match=r"part-1\.safetensors' is missing"):
        weights.load("hub")


# Faults


def test_a_flipped_bit_is_found_when_its_shard_is_first_used():
    save(filled(0))
    flip_a_bit("cache/params_shard_2.bin")
    cache = weights.load("cache")
    assert "w_2" in cache and cache["w_3"][0] == 3
    for _ in range(2):
        with pytest.raises(oarlock.ModelError, match=r"params_shard_2\.bin' is damaged"):
            cache["w_2"]
    assert weights.load("cache", verify=False)["w_2"][0] == 2


def test_the_md5_counts_even_when_the_quick_checksum_is_right():
    save(filled(0))
    edit_manifest(lambda shards: shards[1].update(md5sum="0" * 32))
    with pytest.raises(oarlock.ModelError, match=r"params_shard_1\.bin' is damaged"):
        weights.load("cache")["w_1"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.remove, "is missing"),
        (lambda path: os.truncate(path, 3999), "too short"),
        (lambda path: os.truncate(path, 4001), "too long"),
        (lambda path: Path(path).write_text("version https://git-lfs.x\n"), "Git LFS"),
    ],
)
def test_a_faulty_shard_is_named(damage, message):
    save(filled(0))
    damage("cache/params_shard_1.bin")
    with pytest.raises(oarlock.ModelError, match=rf"params_shard_1\.bin.*{message}"):
        weights.load("cache")


def test_a_shard_that_is_cut_after_it_was_opened_is_an_error():
    save(filled(0))
    cache = weights.load("cache", verify=False)
    os.truncate("cache/params_shard_1.bin", 0)
    with pytest.raises(oarlock.ModelError, match=r"params_shard_1\.bin' was overwritten"):
        cache["w_1"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"byteOffset": 1}, "'w_1'.*out of range"),
        ({"byteOffset": -4}, "'w_1'.*out of range"),
        ({"byteOffset": 2**64 - 8}, "'w_1'.*out of range"),
        ({"byteOffset": "0"}, "'w_1'.*byteOffset"),
        ({"nbytes": 2000}, "'w_1'.*takes 4000"),
        ({"shape": [2**62, 2**62]}, "'w_1'"),
        ({"shape": None}, "'w_1'.*shape"),
        ({"dtype": "string"}, "'w_1'.*not supported"),
        ({"format": "q4"}, "'w_1'.*'q4'"),
        ({"name": "w_0"}, "two weights are named 'w_0'"),
    ],
)
def test_a_faulty_record_is_named(change, message):
    save(filled(0))
    edit_manifest(lambda shards: shards[1]["records"][0].update(change))
    with pytest.raises(oarlock.ModelError, match=rf"tensor-cache\.json.*{message}"):
        weights.load("cache")


@pytest.mark.parametrize(
    "text", [b"", b"[]", b'{"records": [1]}', b'{"records": [\xff', b"[" * 10**6], ids=len
)
def test_a_faulty_manifest_is_named(text):
    save({})
    MANIFEST.write_bytes(text)
    with pytest.raises(oarlock.ModelError, match=r"tensor-cache\.json"):
        weights.load("cache")


@pytest.mark.parametrize("path", ["../outside.bin", "a/../../outside.bin", "link.bin", None])
def test_a_path_that_leaves_the_folder_is_refused(path):
    save(filled(0))
    os.rename("cache/params_shard_0.bin", "outside.bin")
    os.symlink("../outside.bin", "cache/link.bin")
    path = path or os.path.abspath("outside.bin")
    edit_manifest(lambda shards: shards[0].update(dataPath=path))
    with pytest.raises(oarlock.ModelError, match=f"'{path}' leaves the folder"):
        weights.load("cache")
    save(filled(1))
    assert os.path.exists("outside.bin")


def test_every_file_may_be_a_link_into_one_folder():
    save(filled(0))
    os.mkdir("blobs")
    for number, file in enumerate(sorted(Path("cache").iterdir())):
        file.rename(f"blobs/{number}")
        file.symlink_to(f"../blobs/{number}")
    with pytest.raises(oarlock.InputError, match="is a link"):
        save(filled(1))
    assert_same(weights.load("cache"), filled(0))


# Replacing a cache


def test_a_reader_keeps_what_it_opened():
    save(filled(0))
    cache = weights.load("cache")
    for value in (10, 20):
        save(filled(value))
        assert_no_litter()
    assert_same(cache, filled(0))
    assert_same(weights.load("cache"), filled(20))


def test_no_stale_manifest_outlives_a_save():
    weights.save(filled(0), "cache", encoding="f32-to-bf16")
    MANIFEST.rename("cache/ndarray-cache.json")
    save(filled(10))
    assert_same(weights.load("cache/ndarray-cache.json"), filled(10))
    os.remove("cache/ndarray-cache.json")
    assert_no_litter()


def test_writers_and_readers_at_once():
    save(filled(0))

    def write(first):
        for value in range(first, first + 150, 10):
            save(filled(value))

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, first) for first in (1000, 2000)]
        while not all(writer.done() for writer in writers):
            cache = weights.load("cache")
            assert_same(cache, filled(cache["w_0"][0]))
        for writer in writers:
            writer.result()
    assert_no_litter()


KILLED_WRITER = """
import os, signal, sys
import numpy as np
import oarlock

def arrays():
    for i in range(4):
        yield f"w_{i}", np.full(1000, 10 + i, np.float32)
        if i == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)

oarlock.weights.save(arrays(), "cache", shard_mb=4 / 1024)
"""


def test_a_killed_writer_leaves_the_old_cache():
    save(filled(0))
    for count in (0, 2, 3):
        result = subprocess.run(
            [sys.executable, "-c", KILLED_WRITER, str(count)],
            env=os.environ | {"PYTHONPATH": str(PACKAGES)},
            timeout=PATIENCE,
        )
        assert result.returncode == -signal.SIGKILL
        assert_same(weights.load("cache"), filled(0))
    save(filled(20))
    assert_no_litter()


@pytest.mark.parametrize(("last_size", "file"), [(5000, "params_shard"), (1, "tensor-cache.json")])
def test_a_writer_that_runs_out_of_room_leaves_the_old_cache(last_size, file):
    save(filled(0))
    message = run_python(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        arrays = {{str(i): np.ones(100) for i in range(40)}} | {{"last": np.ones({last_size})}}
        try:
            oarlock.weights.save(arrays, "cache", shard_mb=2 / 1024)
        except oarlock.Error as error:
            print(error)
    """)
    assert f"cannot write cache/{file}" in message
    assert_same(weights.load("cache"), filled(0))
    assert_no_litter()


def test_a_folder_that_cannot_be_listed_keeps_its_shards():
    """The writer gets the descriptor for its lock and no other: from the start, and then midway."""
    save(filled(0))
    message = run_python("""
        import resource
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)

        def leave_descriptors(count):
            os.close(lowest_free := os.dup(1))
            resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + count, limits[1]))

        def starved_midway():
            leave_descriptors(0)
            yield "w", np.ones(1)

        oarlock.weights.save({"w": np.ones(1)}, "elsewhere")  # All imports are done.
        for arrays, count in [(starved_midway(), 20), ({}, 1)]:
            leave_descriptors(count)
            try:
                oarlock.weights.save(arrays, "cache")
            except oarlock.InputError as error:
                print(error)
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    """)
    midway, at_once = message.splitlines()
    assert "cannot write cache/params_shard_4.bin" in midway
    assert "cannot list 'cache'" in at_once
    assert_same(weights.load("cache"), filled(0))


# The command line


def write_source(kind):
    if kind == "hub":
        write_sharded_safetensors(MLP_WEIGHTS)
    elif kind == "w.safetensors":
        save_file(MLP_WEIGHTS, kind)
    elif kind == "w.npz":
        np.savez_compressed(kind, **MLP_WEIGHTS)
    elif kind.endswith(".onnx"):
        onnx.save(onnx.load_from_string(MLP), kind, save_as_external_data=kind == "apart.onnx")
    else:
        weights.save(MLP_WEIGHTS, kind)


@pytest.mark.parametrize(
    "source", ["mlp.onnx", "apart.onnx", "w.safetensors", "hub", "w.npz", "other", "cache"]
)
def test_pack(source):
    write_source(source)
    result = run_cli("weights", "pack", source, "-o", "cache", "--shard-mb", 0.05, "--json")
    assert json.loads(result.stdout) == {
        "folder": "cache",
        "tensors": 2,
        "shards": 2,
        "bytes": 98304,
    }
    assert result.stderr == ""
    assert_same(weights.load("cache"), MLP_WEIGHTS)
    assert_no_litter()


def test_list_and_verify():
    write_source("mlp.onnx")
    run_cli("weights", "pack", "mlp.onnx", "cache", "--encoding", "f32-to-bf16", "--shard-mb", 0.01)
    assert "w1  float32[64, 256]  32.0 KiB" in run_cli("weights", "list", "cache").stdout
    listed = json.loads(run_cli("weights", "list", "cache", "--json").stdout)["tensors"]
    assert [(row["name"], row["shape"]) for row in listed] == [("w1", [64, 256]), ("w2", [256, 32])]
    assert "ok, 2 tensors in 2 shards" in run_cli("weights", "verify", "cache").stdout

    flip_a_bit("cache/params_shard_0.bin")
    os.remove("cache/params_shard_1.bin")
    result = run_cli("weights", "verify", "cache", "--json", status=1)
    assert "shard_0.bin' is damaged" in result.stderr and "shard_1.bin' is missing" in result.stderr
    assert not json.loads(result.stdout)["ok"]
    run_cli("weights", status=2)
