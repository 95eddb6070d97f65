"""Sessions, programs, placements and profiles in a notebook, and saved programs for Graphviz."""

import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from onnx import helper

import oarlock
from models import COUNTER, MLP, build, parse, random
from oarlock import rpc
from processes import run_cli

SVG = "{http://www.w3.org/2000/svg}"
GPU = "opencl:0"
X = random(2, 4)
BRANCHES = parse("""(bool c, float[2] x) => (float[2] y) {
    [choose] r = If(c) <then_branch = a() => (float[2] p) { [yes] p = Softmax(x) },
                        else_branch = b() => (float[2] q) { [no] q = Neg(x) }>
    [after] y = LogSoftmax(r)
}""")


def shown(thing):
    """As IPython gives it to a notebook, which must be able to store it as UTF-8."""
    forms, _ = DisplayFormatter().format(thing)
    forms["text/plain"].encode()
    return ElementTree.fromstring(forms["text/html"].encode())


def rows(page):
    return [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


def boxes(page):
    return {
        tuple(text.text or "" for text in group.iter(f"{SVG}text")): group.find(f"{SVG}rect")
        for group in page.iter(f"{SVG}g")
    }


def chain(names):
    values = ["x", *(f"v{i}" for i in range(len(names)))]
    nodes = [
        helper.make_node("Softmax", [a], [b], name, axis=i % 2)
        for i, (a, b, name) in enumerate(zip(values, values[1:], names, strict=False))
    ]
    return build(nodes, {"x": X}, values[-1:])


def test_a_session_and_a_program_show_their_signature_and_kernels(tmp_path):
    program = oarlock.compile(MLP)
    program.save(tmp_path / "mlp.oar")
    for thing in (program, oarlock.Session(program), oarlock.load(tmp_path / "mlp.oar")):
        page = shown(thing)
        assert ["input", "x", "float32[batch, 64]"] in rows(page)
        assert ["output", "y", "float32[batch, 32]"] in rows(page)
        downwards = sorted(boxes(page).items(), key=lambda box: float(box[1].get("y")))
        details = [label[1] for label, _ in downwards]
        assert details == ["float32[batch, 64]", "first (+1)", "second", "float32[batch, 32]"]
    assert repr(program) == (
        "<oarlock.Program (x: float32[batch, 64]) -> (y: float32[batch, 32]) for cpu>"
    )


def test_a_remote_session_shows_even_after_its_server_has_gone():
    with rpc.Server() as server, rpc.connect(server.address) as remote:
        session = remote.load(MLP)
    assert ["input", "x", "float32[batch, 64]"] in rows(shown(session))


def test_a_placement_shows_its_devices_and_copies():
    program = oarlock.compile(MLP, place={"second": GPU})
    page = shown(program.placement)
    assert "2 nodes on cpu, 1 node on opencl:0" in "".join(page.itertext())
    assert "2 nodes on cpu, 1 node on opencl:0; 1 copy, 0 fallbacks" in repr(program.placement)
    assert ["hidden", "cpu", GPU] in [row[:3] for row in rows(page)]
    for drawn in (boxes(page), boxes(shown(program))):
        fills = {label[-1]: box.get("fill") for label, box in drawn.items()}
        assert fills["second"] != fills.get("first", fills.get("first (+1)"))


def test_a_profile_shows_time_as_width():
    profile = oarlock.Session(chain(["/a/one", "/a/two", "/b/one"])).profile({"x": X}, runs=2)
    for kernel, share in zip(profile.kernels, (1, 2, 1), strict=True):
        object.__setattr__(kernel, "seconds", share * 1e-3)
    page = shown(profile)
    widths = {label: float(box.get("width")) for (label,), box in boxes(page).items()}
    assert widths["a"] / widths["b"] == pytest.approx(3, rel=0.01)
    assert widths["two"] / widths["b"] == pytest.approx(2, rel=0.01)
    [by_node] = [row for row in rows(page) if row[0] == "/a/two"]
    assert by_node[3:6] == ["1", "1.000", "50.0%"]


def test_names_from_the_model_are_escaped():
    name = "</td><script>'\"&\x1b@@"
    nodes = [
        helper.make_node("Softmax", [name], [f"{name}1"], f"{name}a"),
        helper.make_node("Softmax", [f"{name}1"], [f"{name}2"], f"{name}b"),
    ]
    model = build(nodes, {name: X}, [f"{name}2"]).replace(b"@@", b"\xff\xfe")
    session = oarlock.Session(model)
    placed = oarlock.compile(model, place={"*b": GPU})
    for thing in (session, placed, placed.placement, session.profile({session.inputs[0].name: X})):
        page = shown(thing)
        assert not [each for each in page.iter() if each.tag.endswith("script")]
        assert "</td><script>'\"&\\x1b" in "".join(page.itertext())


@pytest.mark.parametrize("pattern", ["/encoder/layer.{layer}/block/op_{i}", "node_{i}"])
def test_thousands_of_nodes_make_a_small_picture(pattern):
    model = chain([pattern.format(layer=i // 100, i=i) for i in range(3000)])
    session = oarlock.Session(model)
    alternating = oarlock.compile(model, place={"*[02468]": GPU})
    for thing in (session, alternating, alternating.placement, session.profile({"x": X})):
        assert len(ElementTree.tostring(shown(thing))) < 400_000
    labels = list(boxes(shown(session)))
    assert 12 < len(labels) < 100
    assert sum(int(detail.split()[0]) for _, detail in labels if "kernels" in detail) == 3000
    assert (("encoder/layer.7/block", "100 kernels") in labels) == pattern.startswith("/")


def test_edges_into_one_box_share_a_lane():
    """As each layer of a decoder gives a part of the cache."""
    names = [f"present.{i}" for i in range(40)]
    nodes = [
        helper.make_node("Softmax", [a], [b], axis=i % 2)
        for i, (a, b) in enumerate(zip(["x", *names], names, strict=False))
    ]
    page = shown(oarlock.compile(build(nodes, {"x": X}, names)))
    assert float(page.find(f".//{SVG}svg").get("width")) < 300


def test_boxes_never_overlap_and_stay_inside_the_picture():
    rng, values, nodes = np.random.default_rng(0), ["x"], []
    for i in range(60):
        nodes.append(helper.make_node("MatMul", rng.choice(values, 2), [f"v{i}"], f"node{i}"))
        values.append(f"v{i}")
    page = shown(oarlock.compile(build(nodes, {"x": random(4, 4)}, values[1:])))
    frames = [[float(box.get(k)) for k in ("x", "y", "width")] for box in boxes(page).values()]
    assert len(frames) > 50
    assert all(0 <= x < float(page.find(f".//{SVG}svg").get("width")) - w for x, _, w in frames)
    for (x, y, width), (other_x, other_y, other_width) in combinations(frames, 2):
        assert y != other_y or x + width < other_x or other_x + other_width < x


@pytest.mark.parametrize(
    "graph",
    [
        "() => (float y) { y = Constant<value_float = 1.0>() }",
        "(float[2] x) => (float[2] x) {}",
        "(float[2] x, int64[n] a) => (float[] y) { y = Unsqueeze(x, a) }",
        "(float[n] x) => (int64[1, m] y) { y = NonZero(x) }",
        "(seq(float[2]) s, int64 i) => (float[2] y) { y = SequenceAt(s, i) }",
    ],
)
def test_unusual_programs_show(graph):
    session = oarlock.Session(parse(graph))
    assert session.outputs[0].name in [label[0] for label in boxes(shown(session))]
    shown(session.placement)


def edges_of(model, folder, **options):
    oarlock.compile(model, **options).save(folder / "model.oar")
    dot = run_cli("inspect", folder / "model.oar", "--dot").stdout
    labels = re.findall(r'(n\d+) \[label="([^"]*)"[^\]]*\];', re.sub(r".* -> .*", "", dot))
    lines = {vertex: label.split("\\n") for vertex, label in labels}
    names = {
        v: title if "[" in detail else detail or title for v, (title, detail, *_) in lines.items()
    }
    return {(names[a], names[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", dot)}, dot


def test_dot_draws_a_saved_program(tmp_path):
    edges, _ = edges_of(MLP, tmp_path)
    assert edges == {("x", "first (+1)"), ("first (+1)", "second"), ("second", "y")}
    edges, _ = edges_of(BRANCHES, tmp_path)
    for branch in ("yes", "no"):
        assert {("choose", branch), ("x", branch), (branch, "after")} <= edges
    assert {edge for edge in edges if "choose" in edge} == {
        ("c", "choose"),
        ("choose", "yes"),
        ("choose", "no"),
    }
    assert "loop" in edges_of(COUNTER, tmp_path)[1]
    _, dot = edges_of(MLP, tmp_path, place={"second": "opencl:99"})
    assert "device_copy" in dot
    assert "float32[?, 256]" in dot
    assert len(set(re.findall("#[0-9a-f]{6}", dot))) == 2
