"""What can be fed, and who owns the results."""

import ctypes
import gc
import sys
import tracemalloc
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest

import oarlock
from models import RELU, one_node, parse, random

BASE = random(4, 6)
NUMPY_TYPES = [*"?bBhHiIlLqQefd"]
NARROW_TYPES = [
    getattr(ml_dtypes, name)
    for name in (
        *("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
        *("float8_e8m0fnu", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"),
    )
]


def apply(op_type, x, **attributes):
    example = np.asarray(x)
    example = example.astype(example.dtype.newbyteorder("="))
    return oarlock.Session(one_node(op_type, {"x": example}, **attributes)).run({"x": x})["y"]


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def field_of_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", "u1")])
    records["value"] = array
    return records["value"]


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "transposed": BASE.T,
    "stepped": BASE[::2, 1::2],
    "reversed": BASE[::-1, ::-2],
    "broadcast": np.broadcast_to(BASE[0], (5, 6)),
    "overlapping": np.lib.stride_tricks.sliding_window_view(BASE[0], 3),
    "big-endian": BASE.astype(">f4")[::-1],
    "misaligned": misaligned(BASE),
    "records": field_of_records(BASE),
    "read-only": np.frombuffer(BASE.tobytes(), np.float32),
    "empty": BASE[:0, ::-1],
    "0-d": np.array(3, np.float32),
    "scalar": np.float32(3),
    "subclass": BASE.view(Subclass),
    "rank 9": BASE.reshape(1, 2, 1, 2, 1, 3, 1, 2, 1).T,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    x = LAYOUTS[layout]
    y = apply("Neg", x)
    assert type(y) is np.ndarray
    np.testing.assert_array_equal(y, -np.array(x, np.float32), strict=True)


@pytest.mark.parametrize("dtype", [*NUMPY_TYPES, *NARROW_TYPES], ids=lambda t: np.dtype(t).name)
def test_every_element_type(dtype):
    x = np.array([[1, 0, 1], [1, 1, 0]], np.float32).astype(dtype)
    y = apply("Transpose", x, opset=25)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, (3, 2), x.T.tobytes())


def test_bits_that_numpy_ignores_are_ignored():
    raw = np.array([0, 1, 0x82, 0xFF], np.uint8)
    assert apply("Cast", raw.view(bool), to=1).tolist() == [0, 1, 1, 1]
    assert apply("Cast", raw.view(ml_dtypes.uint4)[::-1], to=1).tolist() == [15, 2, 1, 0]
    assert raw.tolist() == [0, 1, 0x82, 0xFF]


@pytest.mark.parametrize("kind", [object, "U", ">U9", "S", "T", "bytes in objects"])
def test_strings(kind):
    texts = np.array([["oar", ""], ["naïve", "船"]], object)
    encoded = np.vectorize(str.encode, [object])(texts)
    x = encoded if kind == "bytes in objects" else (encoded if kind == "S" else texts).astype(kind)
    session = oarlock.Session(parse("(string[2, 2] x) => (string[2, 2] y) { y = Transpose(x) }"))
    np.testing.assert_array_equal(session.run({"x": x.T})["y"], texts, strict=True)


def test_bytes_that_are_not_utf8_survive():
    session = oarlock.Session(parse("(string[1] x) => (string[1] y) { y = Identity(x) }"))
    [text] = session.run({"x": np.array([b"a\xff\0b"], object)})["y"]
    assert text.encode(errors="surrogateescape") == b"a\xff\0b"
    with pytest.raises(oarlock.InputError, match="Unicode"):
        session.run({"x": np.array(["\ud800"], object)})


class Exporter:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_dlpack():
    session = oarlock.Session(RELU)
    assert session.run({"x": Exporter(BASE[:, 0])})["y"].tolist() == BASE[:, 0].clip(0).tolist()
    with pytest.raises(oarlock.InputError, match=r"'x'.*DLPack"):
        session.run({"x": Exporter(BASE[0].astype(">f4"))})


class NarrowExporter:
    """Exports a type that numpy cannot, by relabelling numpy's export of its bits."""

    TYPE_CODE_OFFSET = 20  # In a DLTensor: after a pointer, a device and the rank

    def __init__(self, array, code):
        self.bits, self.code = array.view(f"u{array.itemsize}"), code
        self.__dlpack_device__ = self.bits.__dlpack_device__

    def __dlpack__(self, **_):
        capsule = self.bits.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(tensor + self.TYPE_CODE_OFFSET).value = self.code
        return capsule


@pytest.mark.parametrize(
    ("dtype", "code"),
    [(ml_dtypes.bfloat16, 4), (ml_dtypes.float8_e4m3fn, 10), (ml_dtypes.float8_e5m2, 12)],
)
def test_dlpack_of_types_that_numpy_lacks(dtype, code):
    x = BASE.astype(dtype).T[::2]
    session = oarlock.Session(one_node("Cast", {"x": x}, to=1))
    y = session.run({"x": NarrowExporter(x, code)})["y"]
    np.testing.assert_array_equal(y, x.astype(np.float32))


def test_sequences():
    session = oarlock.Session(
        parse("(seq(float[?]) s, float[?] x) => (seq(float[?]) y) { y = SequenceInsert(s, x) }")
    )
    for items in ([], [BASE[0]], (BASE[0, :2], BASE[:, 0])):
        y = session.run({"s": items, "x": BASE[1]})["y"]
        assert [item.tolist() for item in y] == [item.tolist() for item in (*items, BASE[1])]
        assert not any(np.shares_memory(item, BASE) for item in y)
    with pytest.raises(oarlock.InputError, match=r"'s'.*a list of arrays"):
        session.run({"s": BASE, "x": BASE[1]})


def test_optionals():
    session = oarlock.Session(
        parse("(optional(float[6]) x) => (optional(float[6]) y) { y = Identity(x) }")
    )
    assert session.run({"x": None}) == session.run({}) == {"y": None}
    assert session.run({"x": BASE[0]})["y"].tolist() == BASE[0].tolist()


def test_any_mapping_and_names_built_at_run_time():
    session = oarlock.Session(parse("(float[6] left) => (float[6] y) { y = Identity(left) }"))
    feeds = MappingProxyType({"".join(["le", "ft"]): BASE[0]})
    assert session.run(feeds)["y"].tolist() == BASE[0].tolist()


def test_results_belong_to_the_caller():
    model = parse(
        """(float[6] x) => (float[6] same, float[6] a, float[6] b, float[6] weight) {
            same = Identity(x)  a = Neg(x)  b = Identity(a)  weight = Identity(w)
        }""",
        weights={"w": BASE[3]},
    )
    session = oarlock.Session(model)
    x = BASE[0].copy()
    expected = [x.tolist(), (-x).tolist(), (-x).tolist(), BASE[3].tolist()]
    for index, scribbled in enumerate(session.run({"x": x}).values()):
        assert scribbled.tolist() == expected[index]
        scribbled[:] = 99
    results = session.run({"x": x})
    session.run({"x": BASE[1]})
    x[:] = 0
    del session
    gc.collect()
    assert [result.tolist() for result in results.values()] == expected


def test_numpy_copies_neither_inputs_nor_outputs():
    session = oarlock.Session(RELU)
    x = random(1 << 20)
    tracemalloc.start()
    try:
        session.run({"x": x})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 16


def test_inputs_are_let_go():
    session = oarlock.Session(RELU, pool="inline")
    x = random(4)
    before = sys.getrefcount(x), sys.getrefcount(session)
    session.run({"x": x})
    session.run_async({"x": x}).result()
    with pytest.raises(oarlock.InputError):
        session.run({"x": x, "other": x})
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(session)) == before
