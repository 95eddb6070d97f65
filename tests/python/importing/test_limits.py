"""What docs/limits.md says. Each refusal comes within a small allowance of memory and CPU time."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import oarlock
from caps import capped
from models import build, parse
from saved_files import (
    SAMPLE,
    contents_of,
    description_of,
    edited,
    length_field,
    varint,
    with_description,
)


def compile_capped(folder, model, *options):
    (folder / "model.onnx").write_bytes(model)
    return capped(folder, "compile", "model.onnx", "-o", "model.oar", *options)


def graph(body, inputs="float[1] x", **weights):
    return parse(f"({inputs}) => (float[?] y) {{ {body} }}", weights=weights)


def with_graph(contents):
    return b"\x08\x0a" + length_field(8, b"\x10\x15") + length_field(7, contents)


def nested_ifs(depth):
    contents = b""
    for _ in range(depth):
        branch = length_field(1, b"then_branch") + length_field(6, contents)
        contents = length_field(1, length_field(4, b"If") + length_field(5, branch))
    return with_graph(contents)


def functions(depth, body, innermost=None):
    imports = 'opset_import: ["": 21, "custom": 1]'
    text = f"<ir_version: 10, {imports}> g (float[1] x) => (float[1] y) {{ y = custom.F0(x) }}"
    for i in range(depth + 1):
        code = body.replace("NEXT", f"custom.F{i + 1}") if i < depth else "b = Neg(a)"
        text += f'\n<domain: "custom", {imports}> F{i} (a) => (b) {{ {code} }}'
    model = parser.parse_model(text)
    if innermost:
        model.functions[-1].node[0].CopyFrom(innermost)
    return model.SerializeToString()


def large_constant():
    value = numpy_helper.from_array(np.zeros(1 << 20, np.uint8))
    return helper.make_node("Constant", [], ["b"], value=value)


def with_initializer(tensor, field="initializer"):
    model = helper.make_model(helper.make_graph([], "g", [], []))
    getattr(model.graph, field).append(tensor)
    return model.SerializeToString()


def sparse(size):
    values = numpy_helper.from_array(np.float32([1]), "w")
    tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0])), [size])
    return with_initializer(tensor, "sparse_initializer")


def loops_that_change_a_rank(depth):
    """Each is given a scalar to carry, and goes on with a vector."""
    body = f"r{depth} = Neg(x)"
    for k in reversed(range(depth)):
        body = f"""r{k} = Loop(n, "", s) <body = b(i{k}, go{k}, a{k}) => (go{k}, v{k}) {{
            {body} z{k} = Size(r{k + 1}) f{k} = Cast<to = 1>(z{k}) v{k} = Add(f{k}, x) }}>"""
    return graph(body + " y = Identity(r0)", "float[1] x, float s, int64 n")


def ones(count):
    return np.ones(count, np.int64)


TOO_MUCH = {
    "rank of an input": (
        lambda: graph("y = Relu(x)", f"float[{', '.join('1' * 257)}] x"),
        "value 'x': a tensor has 257 axes, but the limit is 256",
    ),
    "rank of a weight": (
        lambda: with_initializer(helper.make_tensor("w", TensorProto.FLOAT, [1] * 257, [0])),
        "tensor 'w': a tensor has 257 axes",
    ),
    "rank by Reshape": (
        lambda: graph("y = Reshape(x, s)", s=ones(60_000)),
        "(Reshape): a tensor has 60000 axes",
    ),
    "rank by Unsqueeze": (
        lambda: graph("y = Unsqueeze(x, s)", s=np.arange(60_000)),
        "(Unsqueeze): a tensor has 60001 axes",
    ),
    "rank by Expand": (
        lambda: graph("y = Expand(x, s)", s=ones(60_000)),
        "(Expand): a tensor has 60000 axes",
    ),
    "rank by a shape that is fed": (
        lambda: graph("y = Reshape(x, s)", "float[1] x, int64[60000] s"),
        "(Reshape): a tensor has 60000 axes",
    ),
    "rank that doubles": (
        lambda: graph(
            "".join(f"v{i + 1} = Gather(v{i}, v{i}) " for i in range(40)) + "y = Cast<to = 1>(v40)",
            "int64[1, 1] v0",
        ),
        "(Gather): a tensor has 257 axes",
    ),
    "list of sizes": (
        lambda: graph("y = Reshape(x, s)", "float[1] x, int64[9000000000] s"),
        "input 's' lists 9000000000 sizes, but the limit is 65536",
    ),
    "nested subgraphs": (lambda: nested_ifs(101), "nested more than 100 deep"),
    "nested functions": (lambda: functions(100, "b = NEXT(a)"), "nested more than 100 deep"),
    "nested loops": (lambda: loops_that_change_a_rank(30), "is 262144 values"),
    "function expansion": (
        lambda: functions(60, "t = NEXT(a) b = NEXT(t)"),
        "the function 'F0' expands to too large a graph",
    ),
    "function expansion in subgraphs": (
        lambda: functions(
            40,
            "b = If(a) <then_branch = g() => (float[1] t) { t = NEXT(a) },"
            "           else_branch = h() => (float[1] e) { e = NEXT(a) }>",
        ),
        "the function 'F0' expands to too large a graph",
    ),
    "function expansion in bytes": (
        lambda: functions(11, "t = NEXT(a) b = NEXT(t)", large_constant()),
        "expand to too large a graph: the limit is 1 GiB",
    ),
    "nodes": (
        lambda: with_graph(length_field(1, length_field(4, b"Abs")) * (2**20 + 1)),
        "the limit is 1048576 nodes",
    ),
    "attributes": (
        lambda: with_graph(length_field(1, length_field(5, b"") * 1025)),
        "more than 1024 attributes",
    ),
    "size of a weight": (
        lambda: with_initializer(TensorProto(name="w", data_type=1, dims=[2**40, 2**40])),
        "tensor 'w': a tensor of shape [1099511627776, 1099511627776] is too large",
    ),
    "weight without its data": (
        lambda: with_initializer(TensorProto(name="w", data_type=1, dims=[2**40])),
        "needs 1099511627776 values of data, but there are 0",
    ),
    "sparse weight": (lambda: sparse(2**30 + 1), "the limit is 4 GiB for a model"),
    "constant for the compiler": (
        lambda: graph(
            "e = Expand(one, n) s = ReduceMax(e) y = Reshape(x, s)", one=ones(1), n=ones(1) << 40
        ),
        "by way of int64[1099511627776], but the limit is 268435456 elements",
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_past_a_limit_the_model_is_refused(tmp_path, name):
    make, message = TOO_MUCH[name]
    result = compile_capped(tmp_path, make())
    assert result.returncode == 1
    assert result.stderr.startswith("oarlock: model.onnx: ")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("sizes", "message"), [([2**40, 2**40], "too large"), ([2**20, 2**20], "out of memory")]
)
def test_a_result_that_cannot_be_held_fails_its_run(tmp_path, sizes, message):
    model = graph("y = ConstantOfShape(s)", inputs="", s=np.int64(sizes))
    (tmp_path / "model.onnx").write_bytes(model)
    result = capped(tmp_path, "run", "model.onnx", "--threads", "1")
    assert result.returncode == 1
    assert message in result.stderr


def test_a_model_has_at_most_64_devices(tmp_path):
    model = graph("y = Relu(x)")
    places = [f"--place=*=opencl:{i}" for i in range(64)]
    assert compile_capped(tmp_path, model, *places[:-1]).returncode == 0
    assert "at most 64 devices" in compile_capped(tmp_path, model, *places).stderr


@pytest.mark.parametrize("name", ["tensor-cache.json", "model.safetensors"])
def test_a_deep_description_of_weights_is_refused(tmp_path, name):
    text = b'{"a":' * 1_000_000
    length = len(text).to_bytes(8, "little") if name.endswith("safetensors") else b""
    (tmp_path / name).write_bytes(length + text)
    assert "nested more than 200 deep" in capped(tmp_path, "weights", "list", name).stderr


def folded_and_left(folder, model):
    """Only compiled, since it is too large to open or to run: the IR of `prepare` and of `main`."""
    (folder / "model.onnx").write_bytes(model)
    result = capped(folder, "inspect", "model.onnx", "--ir")
    assert result.returncode == 0, result.stderr
    return result.stdout.split("main(")


def test_a_result_far_larger_than_its_operands_is_left_to_the_run(tmp_path):
    """Saving prepares the weights, and a gigabyte would be past the cap."""
    body = "r = Range(zero, end, one) y = Gather(r, x)"
    bounds = {"zero": np.float32(0), "end": np.float32(2**28), "one": np.float32(1)}
    model = graph(body, "int64[1] x", **bounds)
    assert compile_capped(tmp_path, model).returncode == 0
    assert (tmp_path / "model.oar").stat().st_size < 10_000


def test_folding_stops_before_constants_grow_without_end(tmp_path):
    tiles = "".join(f"v{i + 1} = Tile(v{i}, r) " for i in range(12))
    model = graph(tiles + "y = Add(v12, x)", v0=np.float32([1, 2]), r=np.int64([10]))
    prepare, main = folded_and_left(tmp_path, model)
    assert "float32[10, 20000000] = copy" in prepare
    assert "float32[10, 200000000] = copy" not in prepare
    assert "float32[10, 200000000] = copy" in main
    assert "float32[2000000000000]" in main


def test_folding_counts_the_views_that_it_copies(tmp_path):
    """Each Tile gives 60 MiB, so 34 of them fit in 2 GiB."""
    body = "".join(f"t{i} = Tile(w{i}, r) g{i} = Gather(t{i}, x) " for i in range(100))
    body += f"y = Sum({', '.join(f'g{i}' for i in range(100))})"
    weights = {f"w{i}": np.float32([i, -i]) for i in range(100)}
    model = graph(body, "int64[1] x", r=np.int64([60 << 17]), **weights)
    prepare, main = folded_and_left(tmp_path, model)
    assert (prepare.count("= copy("), main.count("= copy(")) == (34, 66)


@pytest.mark.parametrize("function", [5, 6, 7], ids=["prepare", "main", "general"])
@pytest.mark.parametrize(
    "counts", [(1, 1, 0), (0, 1, 0), (0, 0, 1)], ids=["parameters", "registers", "slots"]
)
def test_a_file_that_claims_a_huge_frame_is_refused(tmp_path, function, counts):
    def claim(own):
        assert len(own) == 3  # A byte each.
        return b"".join(
            varint(2**31 - 1 if is_huge else n) for n, is_huge in zip(own, counts, strict=True)
        )

    contents = contents_of(oarlock.compile(SAMPLE))
    forged = edited(description_of(contents), [2, 2, function, 1], claim)
    (tmp_path / "model.oar").write_bytes(with_description(contents, forged))
    result = capped(tmp_path, "run", "model.oar", "--threads", "1")
    assert result.returncode == 1
    assert result.stderr.startswith("oarlock: model.oar: the program is malformed")


def test_only_so_many_compilations_are_kept(tmp_path):
    """Each trip compiles anew, and packs 4 MiB of weights. All of them would be past the cap."""
    axes = np.int64(list(itertools.permutations(range(15), 2)))
    model = graph(
        """y = Loop(n, "", x) <body = b(i, go, sum) => (go, next) {
            axes = Gather(all_axes, i)
            wide = Reshape(x, shape)
            same = ReduceSum(wide, axes)
            row = Flatten<axis = -1>(same)
            product = MatMul(row, w)
            next = Add(sum, product)
        }>""",
        "float[1, 1024] x",
        n=np.int64(len(axes)),
        all_axes=axes,
        shape=np.int64([1] * 15 + [1024]),
        w=np.eye(1024, dtype=np.float32),
    )
    (tmp_path / "model.onnx").write_bytes(model)
    np.save(tmp_path / "x.npy", np.ones((1, 1024), np.float32))
    options = ["--input", "x=x.npy", "--threads", "1", "--output-dir", "."]
    result = capped(tmp_path, "run", "model.onnx", *options)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.full((1, 1024), len(axes) + 1))


def test_placement_follows_a_chain_of_branches_once(tmp_path):
    """Both branches of each hand on the one before, so there are 2 ** 100 paths."""
    body = "".join(
        f"""v{i + 1} = If(c) <then_branch = g() => (t{i}) {{ t{i} = Identity(v{i}) }},
                              else_branch = h() => (e{i}) {{ e{i} = Identity(v{i}) }}>"""
        for i in range(100)
    )
    model = graph(body + "y = Neg(v100)", "float[1] v0, bool c")
    assert compile_capped(tmp_path, model, "--device=opencl:0").returncode == 0


def test_at_the_limits_a_model_works(tmp_path):
    x = np.float32([3])
    nodes = [
        helper.make_node("Reshape", ["x", "s"], ["high"]),
        helper.make_node("Neg", ["high"], ["negated"]),
        helper.make_node("Flatten", ["negated"], ["y"]),
    ]
    for model in (
        build(nodes, {"x": x}, ["y"], weights={"s": ones(256)}),
        functions(99, "b = NEXT(a)"),
    ):
        oarlock.compile(model).save(tmp_path / "model.oar")
        assert oarlock.Session(tmp_path / "model.oar").run({"x": x})["y"].item() == -3
