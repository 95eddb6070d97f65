"""Sequences, optionals and Scan, beyond what the node tests cover."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import oarlock
from single_node import integers, normal


def parse(graph, opset=18):
    text = f'<ir_version: 8, opset_import: ["": {opset}]>\ntest {graph}'
    return onnx.parser.parse_model(text).SerializeToString()


def check(model, **feeds):
    feeds = {name: x if isinstance(x, list) else np.asarray(x) for name, x in feeds.items()}
    expected = onnxruntime.InferenceSession(model).run(None, feeds)
    for optimize in (True, False):
        actual = oarlock.Session(model, optimize=optimize).run(feeds)
        for got, wanted in zip(actual.values(), expected, strict=True):
            pairs = zip(got, wanted, strict=True) if isinstance(wanted, list) else [(got, wanted)]
            for a, b in pairs:
                np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("size", ["7", "n"])
def test_a_split_that_is_only_indexed_leaves_no_sequence(size):
    model = parse(f"""(float[2, {size}] x) => (float[?, ?] a, float[?, ?] b, float[?] c, int64 n) {{
        three = Constant<value_int = 3>()
        zero = Constant<value_int = 0>()
        last = Constant<value_int = -1>()
        parts = SplitToSequence<axis = 1>(x, three)
        a = SequenceAt(parts, zero)
        b = SequenceAt(parts, last)
        n = SequenceLength(parts)
        columns = SplitToSequence<axis = -1, keepdims = 0>(x)
        c = SequenceAt(columns, three)
    }}""")
    assert "sequence." not in oarlock.compile(model).text()
    check(model, x=normal(2, 7))
    if size == "n":
        with pytest.raises(oarlock.InputError):
            oarlock.Session(model).run({"x": normal(2, 3)})


EDITS = parse("""(float[m, n] x, int64[k] lengths, int64 i) => (seq(float) s, float[?, ?] y) {
    parts = SplitToSequence<axis = 1>(x, lengths)
    item = SequenceAt(parts, i)
    longer = SequenceInsert(parts, item, i)
    s = SequenceErase(longer)
    y = ConcatFromSequence<axis = -1>(longer)
}""")


@pytest.mark.parametrize("position", [0, 2, -1, -3])
@pytest.mark.parametrize("rows", [1, 3])
def test_edits_at_run_time(position, rows):
    check(EDITS, x=normal(rows, 6), lengths=np.array([2, 0, 4]), i=position)


@pytest.mark.parametrize(
    ("lengths", "position", "message"),
    [([2, 4], 2, "position 2"), ([2, 4], -3, "position -3"), ([7, -1], 0, "cannot split")],
)
def test_bad_positions_and_lengths(lengths, position, message):
    feeds = {"x": normal(2, 6), "lengths": np.array(lengths), "i": np.array(position)}
    with pytest.raises(oarlock.InputError, match=message):
        oarlock.Session(EDITS).run(feeds)


def test_a_loop_appends_and_the_result_is_stacked():
    model = parse("""(float[n] x, int64 trips) => (float[?, ?] y) {
        empty = SequenceEmpty()
        go = Constant<value = bool {1}>()
        all, last = Loop(trips, go, empty, x) <
            body = step (int64 i, bool c, seq(float) s, float[?] v)
            => (bool c2, seq(float) s2, float[?] v2) {
            c2 = Identity(c)
            v2 = Add(v, x)
            s2 = SequenceInsert(s, v2)
        }>
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(all)
        y = Neg(stacked)
    }""")
    check(model, x=normal(5), trips=4)
    with pytest.raises(oarlock.InputError, match="empty sequence"):
        oarlock.Session(model).run({"x": normal(5), "trips": np.array(0)})


def test_an_empty_optional_has_no_element_to_get():
    session = oarlock.Session(
        parse("(optional(float[n]) x) => (float[n] y) { v = OptionalGetElement(x) y = Neg(v) }")
    )
    np.testing.assert_array_equal(session.run({"x": normal(3)})["y"], -normal(3))
    with pytest.raises(oarlock.InputError, match="empty"):
        session.run({"x": None})


BODY = """body = step (float[?] total, float[?] a, float[?] b) => (float[?] sum, float[?] row) {
    sum = Add(total, a)
    row = Sub(sum, b)
}"""


def test_scan_along_other_axes_and_backwards():
    model = parse(f"""(float[3] s, float[3, t] x, float[u, 3] z) => (float[3] e, float[3, t] y) {{
        e, y = Scan<num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1], {BODY}>(s, x, z)
    }}""")
    check(model, s=normal(3), x=normal(3, 4, seed=1), z=normal(4, 3, seed=2))
    session = oarlock.Session(model)
    assert session.run({"s": normal(3), "x": normal(3, 0), "z": normal(0, 3)})["y"].shape == (3, 0)
    with pytest.raises(oarlock.InputError):
        session.run({"s": normal(3), "x": normal(3, 4), "z": normal(5, 3)})


def test_scan_8_with_lengths():
    graph = f"""(int64[b] lengths, float[b, n] s, float[b, t, n] x, float[b, t, n] z)
        => (float[b, n] e, float[b, t, n] y) {{
        e, y = Scan<num_scan_inputs = 2, directions = [1, 0], {BODY}>(lengths, s, x, z)
    }}"""
    x, z = normal(3, 4, 2, seed=1), normal(3, 4, 2, seed=2)
    check(parse(graph, opset=8), lengths=integers(1, 5, 3), s=normal(3, 2), x=x, z=z)


@pytest.mark.parametrize(
    "nodes",
    [
        "c = ConcatFromSequence<axis = 0>(q) y = Gather(c, i)",
        """c = ConcatFromSequence<axis = 0, new_axis = 1>(q) p = SplitToSequence<axis = 1>(c)
           s = SequenceAt(p, i) t = Squeeze(s) y = Gather(t, i)""",
        "s = SequenceAt(q, i) y = Gather(s, i)",
    ],
    ids=["concat", "split", "at"],
)
def test_strings_outlive_the_sequence_that_they_came_from(nodes):
    session = oarlock.Session(parse(f"(seq(string[2]) q, int64 i) => (y) {{ {nodes} }}"))
    texts = np.array(["a" * 100, "b" * 100], object)
    feeds = {"q": [texts, texts], "i": np.array(1)}
    for outputs in (session.run(feeds), session.run_async(feeds).result()):
        assert outputs["y"].item() == "b" * 100


@pytest.mark.parametrize("length", [0, -2])
def test_a_split_that_is_only_counted_checks_its_length(length):
    graph = "(float[4] x, int64 k) => (int64 n) { s = SplitToSequence(x, k) n = SequenceLength(s) }"
    check(parse(graph), x=normal(4), k=3)
    with pytest.raises(oarlock.InputError, match="SplitToSequence"):
        oarlock.Session(parse(graph)).run({"x": normal(4), "k": np.array(length)})
