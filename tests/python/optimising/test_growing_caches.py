"""A resident cache that is fed back grows in place, and every earlier result stays right."""

import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from both_ways import DEVICE
from models import parse, random
from oarlock import rpc
from operator_check import by_ort
from saved_files import reloaded

CACHE = "float[b, 2, past, 16] key, float[b, 2, past, 16] value"
RESULTS = "(y, present_key, present_value)"
SPLIT = """shape = Constant<value_ints = [0, 0, 2, 16]>()
    rows = Reshape(x, shape)
    heads = Transpose<perm = [0, 2, 1, 3]>(rows)
    negated = Neg(heads)"""
SPELLED_OUT = """present_key = Concat<axis = 2>(key, heads)
    present_value = Concat<axis = 2>(value, negated)
    keys = Transpose<perm = [0, 1, 3, 2]>(present_key)
    scores = MatMul(heads, keys)
    weights = Softmax(scores)
    y = MatMul(weights, present_value)"""
DECODERS = {
    "concat": f"{SPLIT} {SPELLED_OUT}",
    "attention": f"""{SPLIT}
        y, present_key, present_value = Attention(heads, heads, negated, "", key, value)""",
    "grouped": """negated = Neg(x)
        q = Concat<axis = 2>(x, negated)
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2> (q, x, negated, key, value, last, total)""",
    "reshaped": f"""{SPLIT}
        present_key = Concat<axis = 2>(key, heads)
        present_value = Concat<axis = 2>(value, negated)
        quarters = Constant<value_ints = [0, 0, 0, 4, 4]>()
        front = Constant<value_ints = [0]>()
        split = Reshape(present_key, quarters)
        sizes = Abs(split)
        raised = Unsqueeze(present_value, front)
        largest = ReduceMax<keepdims = 1>(sizes)
        y = Div(raised, largest)""",
    "in a branch": f"""zero = Constant<value = int32 {{0}}>()
        has_tokens = Greater(total, zero)
        y, present_key, present_value = If(has_tokens) <
            then_branch = step() => {RESULTS.replace("present", "new").replace("y,", "z,", 1)} {{
                {SPLIT} {SPELLED_OUT.replace("present", "new").replace(" y =", " z =")}
            }},
            else_branch = same() => (a, c, d) {{
                a = Identity(key) c = Identity(key) d = Identity(value)
            }}>""",
}


def decoder(body):
    inputs = f"float[b, n, 32] x, {CACHE}, int32[b] last, int32 total"
    return parse(f"({inputs}) => {RESULTS} {{ {body} }}", opset=23)


class Text:
    """The results of some steps, beside ONNX Runtime's."""

    def __init__(self, session, model, batch=2, ours=None, theirs=None):
        empty = [None, *[np.zeros((batch, 2, 0, 16), np.float32)] * 2]
        self.session, self.model, self.batch = session, model, batch
        self.ours, self.theirs = ours or empty, theirs or empty

    def then(self, seed, tokens=1, resident=("present_*",), lengths=None):
        total = self.theirs[1].shape[2] + tokens
        feeds = {
            "x": random(self.batch, tokens, 32, seed=seed),
            "last": np.array(lengths or [total] * self.batch, np.int32) - 1,
            "total": np.array(total, np.int32),
        }
        ours = feeds | {"key": self.ours[1], "value": self.ours[2]}
        theirs = feeds | {"key": self.theirs[1], "value": self.theirs[2]}
        results = list(self.session.run(ours, resident=resident).values())
        return Text(self.session, self.model, self.batch, results, by_ort(self.model, theirs))

    def check(self):
        __tracebackhide__ = True
        for actual, expected in zip(self.ours, self.theirs, strict=True):
            np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-4, atol=1e-5)
        return self


def start(kind, batch=2, device=DEVICE):
    model = decoder(DECODERS[kind])
    return Text(oarlock.Session(model, device=device), model, batch).then(0, tokens=3)


def address(tensor):
    return np.from_dlpack(tensor).ctypes.data


@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize("batch", [1, 2])
def test_it_moves_only_when_its_capacity_doubles(kind, batch):
    steps = [start(kind, batch, "cpu")]
    for seed in range(1, 70):
        steps.append(steps[-1].then(seed))
    for output in (1, 2):
        assert len({address(step.ours[output]) for step in steps}) == 4  # 16, 32, 64 and 128.
    for step in steps:
        step.check()


@pytest.mark.parametrize("kind", DECODERS)
def test_feeding_a_result_twice_gives_two_texts(kind):
    trunk = start(kind).then(1)
    texts = [trunk.then(2), trunk.then(3)]
    texts += [text.then(seed) for text in texts for seed in (4, 5)]
    for text in (trunk, *texts):
        text.check()


@pytest.mark.parametrize("kind", ["concat", "grouped"])
def test_threads_may_feed_the_same_result(kind):
    text, barrier = start(kind), threading.Barrier(3)

    def branch(seed):
        barrier.wait()
        return text.then(seed)

    with ThreadPoolExecutor(3) as pool:
        for step in range(20):
            branches = list(pool.map(branch, range(3 * step, 3 * step + 3)))
            text = [each.check() for each in (text, *branches)][1 + step % 3]


def test_one_tensor_may_be_both_caches():
    text = start("concat")
    text.ours[2], text.theirs[2] = text.ours[1], text.theirs[1]
    text.then(1).then(2).check()


@pytest.mark.parametrize("kind", DECODERS)
def test_results_that_are_not_resident_are_plain_arrays(kind):
    text = start(kind).then(1)
    plain = text.then(2, resident=()).check()
    assert all(array.flags.c_contiguous and array.flags.writeable for array in plain.ours)
    plain.then(3).then(4, resident=["present_key"]).then(5).check()
    plain.ours[1][...] = 0
    text.check()


def test_a_padded_batch_rewrites_its_cache_elsewhere():
    text = start("grouped")
    padded = text.then(1, lengths=[4, 2])
    for each in (padded.then(2, lengths=[5, 3]), padded, text.then(3), text):
        each.check()


def test_a_cache_with_gaps_is_a_tensor_like_any_other():
    text = start("concat").then(1)
    tensor, expected = text.ours[1], text.theirs[1]
    copies = [tensor.numpy(), pickle.loads(pickle.dumps(tensor)), oarlock.tensor(tensor, DEVICE)]
    if DEVICE == "cpu":
        copies += [np.from_dlpack(tensor), np.asarray(tensor, copy=False)]
    for body in ("y = Softmax<axis = 1>(x) z = Identity(x)", "y = Flatten(x) z = Identity(x)"):
        model = parse(f"(float[a, b, c, d] x) => (y, z) {{ {body} }}")
        outputs = oarlock.Session(model, device=DEVICE).run({"x": tensor})
        np.testing.assert_allclose(outputs["y"], by_ort(model, {"x": expected})[0], rtol=1e-5)
        copies.append(outputs["z"])
    for copy in copies:
        np.testing.assert_array_equal(np.asarray(copy), expected)


@pytest.mark.parametrize(
    "extra",
    [
        "y = Flatten(key)",
        "y = Flatten<axis = 3>(present_key)",
        "y = Flatten<axis = 2>(present_key)",
        "y = Softmax(present_key)",
        "y = Identity(present_key)",
    ],
)
def test_caches_that_are_also_read_otherwise(extra):
    model = decoder(f"{SPLIT} {SPELLED_OUT.replace(' y =', ' unused =')} {extra}")
    text = Text(oarlock.Session(model, device=DEVICE), model)
    steps = [text := text.then(seed) for seed in range(4)]
    for step in steps:
        step.check()


def test_a_recycled_buffer_has_no_room():
    text = start("concat", batch=1)
    session, model = text.session, text.model
    del text
    gc.collect()
    Text(session, model, 1).then(5, 3, resident=["*"]).then(6).check()


def test_saved_programs_and_other_sessions_take_it_on():
    text = start("grouped", device="cpu")
    before = address(text.ours[1])
    text.session = oarlock.Session(reloaded(oarlock.compile(text.model)))
    assert address(text.then(1).check().ours[1]) == before


@pytest.mark.parametrize("kind", ["concat", "grouped"])
def test_on_a_gpu(kind):
    if "opencl:0" not in map(str, oarlock.devices()):
        pytest.skip("there is no OpenCL device")
    trunk = start(kind, device="opencl:0").then(1)
    texts = [trunk, trunk.then(2), trunk.then(3), trunk.then(4, resident=())]
    on_host = Text(oarlock.Session(trunk.model), trunk.model, 2, trunk.ours, trunk.theirs).then(5)
    back = Text(trunk.session, trunk.model, 2, on_host.ours, on_host.theirs).then(6)
    for text in (*texts, on_host, back):
        text.check()


def test_on_a_server():
    model = decoder(DECODERS["grouped"])
    with rpc.Server() as server, rpc.connect(server.address) as remote:
        trunk = Text(remote.load(model), model).then(0, tokens=3).then(1)
        for text in [trunk.then(2).then(3), trunk.then(4), trunk]:
            text.check()
        text = Text(oarlock.Session(model, device=remote.device()), model)
        text.then(0, tokens=3).then(1).then(2).check()
