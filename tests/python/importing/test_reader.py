"""Files as tools really write them, and errors that name their cause."""

import gzip
import io
import itertools
import json
import re
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import oarlock
from models import MLP, RELU, build, mlp, parse, random

X = np.array([-1, 2], np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"


def run(model, **feeds):
    model = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return oarlock.Session(model).run(feeds)["y"]


def refused(model, match):
    model = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    with pytest.raises(oarlock.ModelError, match=match) as caught:
        oarlock.Session(model)
    return str(caught.value)


def load(graph, **options):
    return onnx.load_from_string(parse(graph, **options))


def giving(tensor):
    """A model whose output is this initializer."""
    model = onnx.load_from_string(build([helper.make_node("Identity", ["w"], ["y"])], {}, ["y"]))
    tensor.name = "w"
    model.graph.initializer.append(tensor)
    return model


def field(tag, payload):
    """A length-delimited protobuf field."""
    size, prefix = len(payload), b""
    while size >= 128:
        size, prefix = size >> 7, prefix + bytes([size & 127 | 128])
    return bytes([tag << 3 | 2]) + prefix + bytes([size]) + payload


def with_graph(graph):
    return b"\x08\x0a" + field(7, graph) + field(8, helper.make_opsetid("", 21).SerializeToString())


class TestTensors:
    @pytest.mark.parametrize("count", [0, 1, 7, 20001])
    @pytest.mark.parametrize("raw", [False, True])
    @pytest.mark.parametrize(
        "name", sorted(set(TensorProto.DataType.keys()) - {"UNDEFINED", "COMPLEX64", "COMPLEX128"})
    )
    def test_every_type_in_both_encodings(self, name, raw, count):
        code = TensorProto.DataType.Value(name)
        dtype = helper.tensor_dtype_to_np_dtype(code)
        steps = np.arange(count) % 4
        if name == "STRING":
            values = steps.astype(str).astype(object)
        elif name.startswith("UINT") or name == "BOOL":
            values = steps.astype(dtype)
        else:
            values = (2.0**steps if name == "FLOAT8E8M0" else steps - 2).astype(dtype)
        typed = helper.make_tensor("w", code, [count], values)
        result = run(giving(numpy_helper.from_array(values) if raw else typed))
        assert result.dtype == dtype
        assert result.tolist() == values.tolist()

    @pytest.mark.parametrize("count", [3, 6000])
    def test_any_nonzero_byte_is_true(self, count):
        data = bytes([0, 2, 255] * (count // 3))
        result = run(giving(TensorProto(data_type=TensorProto.BOOL, dims=[count], raw_data=data)))
        assert result.view(np.uint8).tolist() == [0, 1, 1] * (count // 3)

    def test_packed_dims_and_unpacked_data(self):
        data = b"".join(b"\x25" + struct.pack("<f", value) for value in (1, 2))
        tensor = field(1, b"\x01\x02") + b"\x10\x01" + data + field(8, b"y")
        assert run(with_graph(field(5, tensor) + field(12, field(1, b"y")))).tolist() == [[1, 2]]

    @pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
    def test_sparse_tensors(self, indices):
        values = numpy_helper.from_array(np.array([7, 8], np.float32), "w")
        sparse = helper.make_sparse_tensor(
            values, numpy_helper.from_array(np.array(indices)), [2, 3]
        )
        nodes = [
            helper.make_node("Constant", [], ["c"], sparse_value=sparse),
            helper.make_node("Add", ["c", "w"], ["y"]),
        ]
        model = onnx.load_from_string(build(nodes, {}, ["y"]))
        model.graph.sparse_initializer.append(sparse)
        assert run(model).tolist() == [[0, 14, 0], [0, 0, 16]]
        model.graph.sparse_initializer[0].dims[1] = 2
        refused(model, "sparse tensor 'w'.*out of range")

    @pytest.mark.parametrize(
        ("fields", "message"),
        [
            ({"dims": [3], "raw_data": bytes(8)}, "needs 12 bytes of data, but there are 8"),
            ({"dims": [3], "float_data": [1]}, "needs 3 values of data, but there are 1"),
            ({"dims": [2**40]}, "needs 1099511627776 values"),
            ({"dims": [2**40, 2**40]}, "1099511627776"),
            ({"dims": [-1]}, "-1"),
            ({"data_type": 99}, "element type 99"),
        ],
    )
    def test_sizes_are_checked_against_the_data(self, fields, message):
        refused(giving(TensorProto(**{"data_type": 1} | fields)), f"tensor 'w'.*{message}")

    def test_a_misaligned_weight(self):
        weight = random(2048).astype(ml_dtypes.bfloat16).astype(np.float64)
        for padding in range(8):
            model = load("(double[1] x) => (double[n] y) { y = Mul(x, w) }", weights={"w": weight})
            model.producer_name = "p" * padding
            np.testing.assert_array_equal(run(model, x=np.array([2.0])), 2 * weight)


class TestGraphs:
    def test_nodes_out_of_order_and_captured_by_subgraphs(self):
        graph = """(float[2] x, bool c) => (float[2] y) {
            y = If(c) <then_branch = t() => (float[2] r) { r = Neg(inner) inner = Abs(late) },
                       else_branch = e() => (float[2] late) {}>
            late = Add(early, early)
            early = Neg(x)
        }"""
        assert run(parse(graph), x=X, c=np.array(True)).tolist() == [-2, -4]
        assert run(parse(graph), x=X, c=np.array(False)).tolist() == [2, -4]

    def test_a_long_chain_in_reverse(self):
        names = ["x", *(f"v{i}" for i in range(100_000)), "y"]
        nodes = [helper.make_node("Identity", [a], [b]) for a, b in itertools.pairwise(names)]
        assert run(build(nodes[::-1], {"x": X}, ["y"]), x=X).tolist() == X.tolist()

    def test_an_initializer_listed_as_an_input_is_a_default(self):
        model = parse(
            "(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", weights={"w": X}
        )
        session = oarlock.Session(model)
        assert session.run({"x": X})["y"].tolist() == [-2, 4]
        assert session.run({"x": X, "w": -X})["y"].tolist() == [0, 0]

    def test_of_two_initializers_with_one_name_the_last_counts(self):
        model = giving(numpy_helper.from_array(-X))
        model.graph.initializer.append(numpy_helper.from_array(X, "w"))
        assert run(model).tolist() == X.tolist()

    def test_newer_versions_and_the_default_domain_by_name(self):
        model = onnx.load_from_string(RELU)
        model.ir_version = 99
        model.opset_import[0].version = 99
        model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
        unknown_field = b"\xf8\x07\x01"
        assert run(model.SerializeToString() + unknown_field, x=X).tolist() == [0, 2]

    def test_old_files_have_no_opsets_and_no_attribute_types(self):
        model = load("(float[2] x) => (float[2] y) { y = LeakyRelu<alpha = 0.5>(x) }")
        model.graph.node[0].attribute[0].ClearField("type")
        model.ClearField("opset_import")
        refused(model, "no opset")
        model.ir_version = 2
        assert run(model, x=X).tolist() == [-0.5, 2]

    def test_missing_and_wrong_shape_declarations(self):
        model = load("(float[] x) => (float[7, 7] y) <float[9] t> { t = Neg(x) y = Relu(t) }")
        assert run(model, x=X).tolist() == [1, 0]
        model.graph.input[0].type.tensor_type.shape.dim.add().dim_value = -1
        assert run(model, x=X).tolist() == [1, 0]

    def test_empty_and_repeated_names_are_replaced(self):
        graph = "(float[2] x) => (float[2] y) { [%s] a = Neg(x) [same] b = Odd(a) y = Rare(b) }"
        message = refused(parse(graph % "same"), "Odd#1")
        assert "Rare#2" in message
        refused(parse(graph % "other"), "Odd .node 'same'")

    @pytest.mark.parametrize(
        ("body", "message"),
        [
            ("[p] a = Add(x, y) [q] b = Neg(a) [r] y = Neg(b)", "cycle.*'p' -> 'q' -> 'r' -> 'p'"),
            ("[p] y = Neg(y)", "cycle.*'p' -> 'p'"),
            ("[p] y = Neg(ghost)", "node 'p' uses the value 'ghost'"),
            ("a = Neg(x)", "output 'y'"),
            ("[p] y = Neg(x) [q] y = Abs(x)", "'y' is defined twice: by node 'p' and by node 'q'"),
            ("[p] x = Neg(x)", "'x' is defined twice: by an input"),
            (
                "[p] y = If(x) <then_branch = t() => (float[2] ghost) {}>",
                "subgraph of node 'p' uses the value 'ghost'",
            ),
        ],
    )
    def test_broken_graphs(self, body, message):
        refused(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"), message)

    def test_nesting_is_bounded(self):
        graph = b""
        for _ in range(5000):
            graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
        refused(with_graph(graph), "nested more than")


def with_functions(body, *functions, opset=21):
    header = f'<domain: "custom", opset_import: ["": {opset}, "custom": 1]>'
    model = load(f"(float[2] x) => (float[2] y) {{ {body} }}")
    model.functions.extend(parser.parse_function(f"{header} {text}") for text in functions)
    return model


class TestFunctions:
    def test_references_and_defaults_pass_through_calls(self):
        model = with_functions(
            """t = custom.Outer<slope = 0.5>(x)
               u = custom.Outer(t)
               v = custom.Bare(u)
               y = Identity(v)""",
            "Outer<slope>(a) => (b) { t = custom.Inner<s: float = @slope>(a) b = Identity(t) }",
            "Inner<s: float = 4.0>(a) => (b) { b = LeakyRelu<alpha: float = @s>(a) }",
            "Bare<s>(a) => (b) { b = LeakyRelu<alpha: float = @s>(a) }",
        )
        np.testing.assert_allclose(run(model, x=X), [-0.5 * 4 * 0.01, 2], rtol=1e-6)

    def test_overloads(self):
        model = with_functions(
            "t = custom.F(x) y = custom.F(t)",
            "F(a) => (b) { b = Neg(a) }",
            "F(a) => (b) { b = Relu(a) }",
        )
        model.functions[1].overload = model.graph.node[1].overload = "second"
        assert run(model, x=X).tolist() == [1, 0]

    def test_a_function_has_its_own_opset(self):
        function = "F(a) => (b) { b = Clip<min = 0.0, max = 1.0>(a) }"
        assert run(with_functions("y = custom.F(x)", function, opset=6), x=X).tolist() == [0, 1]

    def test_omitted_and_forwarded_values(self):
        model = with_functions(
            'same, "", clipped = custom.F(x) y = Add(same, clipped)',
            """F(a, low) => (a, unwanted, b) {
                unwanted = Constant<value_float = 1.0>()
                b = Clip(a, low, unwanted)
            }""",
        )
        assert run(model, x=X).tolist() == [-2, 3]

    def test_subgraphs_see_the_values_of_the_place_that_wrote_them(self):
        model = with_functions(
            """a = Neg(x)
               t = custom.F<otherwise = g() => (float[2] r) { r = Identity(a) }>(x)
               y = custom.F<otherwise = g() => (float[2] r) { r = Add(t, t) }>(t)""",
            """F<otherwise>(a) => (b) {
                c = Constant<value = bool {0}>()
                t = If(c) <then_branch = g() => (float[2] r) { r = Abs(a) },
                           else_branch: graph = @otherwise>
                b = If(c) <then_branch = g() => (float[2] r) { r = Abs(a) },
                           else_branch = g() => (float[2] r) { r = Mul(a, t) }>
            }""",
        )
        assert run(model, x=X).tolist() == [2, 32]

    def test_recursion_is_refused(self):
        functions = ["F(a) => (b) { b = custom.G(a) }", "G(a) => (b) { b = custom.F(a) }"]
        refused(with_functions("y = custom.F(x)", *functions), "'F' is recursive")

    def test_expansion_is_bounded(self):
        functions = [
            f"F{i}(a) => (b) {{ t = custom.F{i + 1}(a) b = custom.F{i + 1}(t) }}" for i in range(60)
        ]
        refused(with_functions("y = custom.F0(x)", *functions, "F60(a) => (a) {}"), "too large")

    def test_a_repeated_reference_is_followed_once(self):
        passed = "s: float = @s, s: float = @s"
        functions = [f"F{i}<s>(a) => (b) {{ b = custom.F{i + 1}<{passed}>(a) }}" for i in range(60)]
        last = "F60<s>(a) => (b) { b = LeakyRelu<alpha: float = @s>(a) }"
        model = with_functions("y = custom.F0(x)", *functions, last)
        np.testing.assert_allclose(run(model, x=X), [-0.01, 2], rtol=1e-6)

    def test_the_names_that_each_subgraph_inherits_count_as_expansion(self):
        model = with_functions("t = Neg(x) y = custom.F(t)", "F(a) => (b) { b = Neg(a) }")
        model.graph.node[0].output[0] = model.graph.node[1].input[0] = "t" * 2**20
        empty = helper.make_graph([], "g", [], [])
        model.functions[0].node.extend([helper.make_node("If", [], [], then_branch=empty)] * 1100)
        refused(model, "too large a graph")


def external(path, location, count=2, **entries):
    """Saves a model whose output lies in the file `location`."""
    tensor = TensorProto(data_type=1, dims=[count], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(giving(tensor).SerializeToString())
    return path


class TestExternalData:
    @pytest.mark.parametrize("one_file", [False, True])
    def test_as_onnx_saves_it(self, tmp_path, monkeypatch, one_file):
        monkeypatch.chdir(tmp_path)
        options = {"save_as_external_data": True, "all_tensors_to_one_file": one_file}
        onnx.save(onnx.load_from_string(MLP), tmp_path / "model.onnx", **options)
        x = random(3, 64)
        np.testing.assert_allclose(run("model.onnx", x=x), mlp(x), atol=1e-5)
        refused((tmp_path / "model.onnx").read_bytes(), "load the model by its path")

    def test_the_hugging_face_cache(self, tmp_path):
        external(tmp_path / "blobs/aaaa", "model.onnx_data")
        (tmp_path / "blobs/bbbb").write_bytes(X.tobytes())
        snapshot = tmp_path / "snapshots/main/onnx"
        snapshot.mkdir(parents=True)
        (snapshot / "model.onnx").symlink_to("../../../blobs/aaaa")
        (snapshot / "model.onnx_data").symlink_to("../../../blobs/bbbb")
        assert run(snapshot / "model.onnx").tolist() == X.tolist()

    def test_a_link_to_the_model_alone(self, tmp_path):
        (tmp_path / "link.onnx").symlink_to(external(tmp_path / "real/model.onnx", "data"))
        (tmp_path / "real/data").write_bytes(X.tobytes())
        assert run(tmp_path / "link.onnx").tolist() == X.tolist()

    def test_beyond_four_gigabytes(self, tmp_path):
        values, offset = random(5000), 2**32 + 1
        with (tmp_path / "data").open("wb") as sparse_file:
            sparse_file.seek(offset)
            sparse_file.write(values.tobytes())
        path = external(tmp_path / "model.onnx", "data", 5000, offset=offset, length=20000)
        np.testing.assert_array_equal(run(path), values)

    @pytest.mark.slow
    def test_a_tensor_of_more_than_two_gigabytes(self, tmp_path):
        count = 2**29 + 2
        with (tmp_path / "data").open("wb") as sparse_file:
            sparse_file.seek(4 * (count - 2))
            sparse_file.write(X.tobytes())
        path = external(tmp_path / "model.onnx", "data", count)
        model = load("(int64[2] i) => (float[2] y) { y = Gather(w, i) }")
        model.graph.initializer.extend(onnx.load(path, load_external_data=False).graph.initializer)
        path.write_bytes(model.SerializeToString())
        assert run(path, i=np.array([-1, count - 2])).tolist() == [2, -1]

    @pytest.mark.parametrize("location", ["../model2/data", "a/../../model2/data", "link", None])
    def test_it_may_not_leave_the_folder(self, tmp_path, location):
        outside = tmp_path / "model2/data"
        outside.parent.mkdir()
        outside.write_bytes(X.tobytes())
        path = external(tmp_path / "model/model.onnx", location or outside)
        (tmp_path / "model/link").symlink_to(outside)
        refused(path, "leaves the model's folder")

    @pytest.mark.parametrize(
        ("contents", "entries", "message"),
        [
            (None, {}, "'data' is missing"),
            (bytes(7), {}, "'data' is cut off"),
            (bytes(8), {"offset": 2**64 - 1}, "'data' is cut off"),
            (bytes(8), {"offset": -1}, "offset.*is not a size"),
            (bytes(8), {"length": 4}, "needs 8 bytes"),
            (LFS_POINTER, {}, "'data' is a Git LFS pointer"),
        ],
    )
    def test_errors(self, tmp_path, contents, entries, message):
        if contents:
            (tmp_path / "data").write_bytes(contents)
        refused(external(tmp_path / "model.onnx", "data", **entries), f"tensor 'w'.*{message}")


def checkpoint():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return stream.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
    return struct.pack("<Q", len(header)) + header + X.tobytes()


class TestOtherFiles:
    @pytest.mark.parametrize(
        ("message", "contents"),
        [
            ("is empty", b""),
            ("is cut off", MLP[: len(MLP) // 2]),
            ("is a Git LFS pointer", LFS_POINTER),
            ("is a web page", b"\n<!DOCTYPE html>\n<html></html>"),
            ("is text", b"Entry not found"),
            ("PyTorch checkpoint", checkpoint()),
            ("is a safetensors file", safetensors()),
            ("gzip", gzip.compress(RELU)),
            ("is not an ONNX model", bytes(range(256))),
            ("is damaged near byte", with_graph(field(1, b"\x0a\x7f"))),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_the_error_names_the_file_and_what_it_is(self, tmp_path, message, contents):
        path = tmp_path / "model.onnx"
        path.write_bytes(contents)
        refused(path, f"{re.escape(str(path))}.*{message}")
        refused(contents, message)

    def test_missing_files_and_folders(self, tmp_path):
        refused(tmp_path / "absent.onnx", "absent.onnx.*No such file")
        refused(tmp_path, "is a folder")

    def test_a_model_cut_anywhere_before_its_opsets_is_refused(self):
        model = onnx.load_from_string(RELU)
        del model.opset_import[1:]
        whole = model.SerializeToString()
        for size in range(1, len(whole)):
            refused(whole[:size], "cut off")

    def test_weights_stay_in_the_file_and_out_of_memory(self, tmp_path):
        path = tmp_path / "table.onnx"
        weights = {"w": np.ones((4096, 1024), np.float32)}
        path.write_bytes(parse("(int64 i) => (float[n] y) { y = Gather(w, i) }", weights=weights))
        session = oarlock.Session(path)
        mapping = Path("/proc/self/smaps").read_text().split(str(path))[1]
        assert int(re.search(r"Rss: +(\d+) kB", mapping)[1]) < 4096
        assert session.run({"i": np.array(5)})["y"].sum() == 1024


@pytest.mark.parametrize(("rows", "stays_mapped"), [(64, False), (1 << 16, True)])
def test_only_a_large_external_table_stays_in_its_file(tmp_path, rows, stays_mapped):
    table = random(rows, 64)
    gather = helper.make_node("Gather", ["table", "i"], ["y"])
    graph = helper.make_graph(
        [gather],
        "lookup",
        [helper.make_tensor_value_info("i", TensorProto.INT64, ["n"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(table, "table")],
    )
    path = tmp_path / "model.onnx"
    onnx.save(helper.make_model(graph), path, save_as_external_data=True, location="data")
    session, feeds = oarlock.Session(path), {"i": np.array([3, -1])}
    np.testing.assert_array_equal(session.run(feeds)["y"], table[[3, -1]])

    (tmp_path / "data").write_bytes(b"")
    if stays_mapped:
        with pytest.raises(oarlock.ModelError, match="data' was overwritten"):
            session.run(feeds)
    else:
        np.testing.assert_array_equal(session.run(feeds)["y"], table[[3, -1]])
