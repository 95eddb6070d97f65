"""The operators of ONNX Runtime's own domain, against ONNX Runtime."""

import numpy as np
import pytest

from single_node import Node, integers, normal

BATCH, TOKENS, HEADS, WIDTH = 2, 5, 3, 8
HIDDEN = HEADS * WIDTH
X = normal(BATCH, TOKENS, HIDDEN)


def contrib(op, *inputs, **options):
    return Node(op, *inputs, domain="com.microsoft", opset=1, **options)


def check(op, *inputs, **options):
    contrib(op, *inputs, **options).matches_onnxruntime(1e-5)


def row(seed):
    return normal(HIDDEN, seed=seed)


def masks(keys):
    """Each form, by name. Every query sees the first key or the second."""
    table = integers(0, 2, (BATCH, TOKENS, keys), np.int32)
    table[..., 0] = 1
    return {
        "none": None,
        "ends": np.array([keys, 3], np.int32),
        "ends and starts": np.array([keys, 3, 0, 1], np.int32),
        "keys": table[:, 0],
        "queries and keys": table,
    }


def test_activations():
    check("Gelu", X)
    check("FastGelu", X)
    check("FastGelu", X, row(1))
    check("BiasGelu", X, row(1))
    check("QuickGelu", X)
    check("QuickGelu", X, alpha=1.0)


@pytest.mark.parametrize("skip", [X[::-1], X[:1] * 2, X[0] * 2])
def test_skip_norms(skip):
    check("SkipLayerNormalization", X, skip, row(1))
    for node in (
        contrib("SkipLayerNormalization", X, skip, row(1), row(2), row(3), outputs=4, epsilon=0.1),
        contrib("SkipSimplifiedLayerNormalization", X, skip, row(1), row(3), outputs=4),
    ):
        node.node.output[1:3] = ["", ""]
        node.matches_onnxruntime(1e-5)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_norm(axis):
    scale = normal(*X.shape[axis:], seed=1)
    node = Node("SimplifiedLayerNormalization", X, scale, axis=axis, outputs=2, opset=17)
    node.matches_onnxruntime(1e-5)


def test_embed_norm():
    ids, segments = integers(0, 9, (BATCH, TOKENS), "i4"), integers(0, 2, (BATCH, TOKENS), "i4")
    tables = [normal(rows, HIDDEN, seed=rows) for rows in (9, 7, 2)]
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]], np.int32)
    op = "EmbedLayerNormalization"
    check(op, ids, segments, *tables, row(1), row(2), mask, outputs=3)
    check(op, ids, None, *tables[:2], None, row(1), row(2), None, ids[:1] % 7, outputs=2)
    contrib(op, ids + 9, segments, *tables, row(1), row(2), outputs=2).fails("out of range")


def test_fused_products():
    check("FusedMatMul", normal(2, 4, 3), normal(2, 5, 4), transA=1, transB=1, alpha=0.5)
    check("FusedMatMul", normal(4, 2, 3), normal(4, 2, 5), transA=1, transBatchA=1, transBatchB=1)
    options = {"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1, "beta": 2.0}
    check("FusedGemm", normal(3, 4), normal(5, 4), normal(5), **options)
    inputs = normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4), normal(1, 4, 4, 4)
    check("FusedConv", *inputs, activation="Clip", activation_params=[-1.0, 2.0])


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_matmul_nbits(bits, has_zeros):
    weights = integers(0, 256, (6, 3, 16 * bits // 8), np.uint8)
    zeros = integers(0, 256, (6, -(-3 * bits // 8)), np.uint8, seed=1) if has_zeros else None
    inputs = normal(2, 3, 40), weights, normal(6, 3), zeros, None, normal(6)
    check("MatMulNBits", *inputs, K=40, N=6, bits=bits, block_size=16)


@pytest.mark.parametrize("mask", masks(1))
@pytest.mark.parametrize("past", [0, 4])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(mask, past, causal):
    weights, bias = normal(HIDDEN, 3 * HIDDEN, seed=1) / 5, normal(3 * HIDDEN, seed=2)
    cache = normal(2, BATCH, HEADS, past, WIDTH, seed=3) if past else None
    extra = None if past else normal(1, HEADS, TOKENS, TOKENS, seed=4)
    inputs = X, weights, bias, masks(past + TOKENS)[mask], cache, extra
    options = {"num_heads": HEADS, "unidirectional": causal, "mask_filter_value": -5.0}
    check("Attention", *inputs, outputs=2 if past else 1, **options)


def test_attention_with_narrower_values():
    inputs = X, normal(HIDDEN, 60, seed=1) / 5, normal(60, seed=2)
    check("Attention", *inputs, num_heads=HEADS, qkv_hidden_sizes=[24, 24, 12], scale=0.2)
    contrib("Attention", *inputs, num_heads=HEADS, do_rotary=1).fails("do_rotary")
    contrib("Attention", *inputs, num_heads=2**62).fails("heads|shape")


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "queries and keys"])
@pytest.mark.parametrize("past", [0, 4])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(mask, past, causal):
    keys = past + TOKENS
    caches = [normal(BATCH, HEADS, past, WIDTH, seed=s) for s in (5, 6)] if past else []
    inputs = [X, X[::-1], X * 2, normal(3 * HIDDEN, seed=1), masks(keys)[mask]]
    inputs += [normal(BATCH, 1, TOKENS, keys, seed=2), *caches]
    outputs = 3 if past else 1
    check("MultiHeadAttention", *inputs, outputs=outputs, num_heads=HEADS, unidirectional=causal)


def test_multi_head_attention_takes_its_inputs_in_other_layouts():
    k, v = (normal(BATCH, HEADS, TOKENS, WIDTH, seed=seed) for seed in (1, 2))
    check("MultiHeadAttention", X, k, v, normal(3 * HIDDEN), num_heads=HEADS)
    (expected,) = contrib("MultiHeadAttention", X, k, v, num_heads=HEADS).run()
    parts = [X.reshape(BATCH, TOKENS, HEADS, WIDTH), k.swapaxes(1, 2), v.swapaxes(1, 2)]
    for inputs in ([np.stack(parts, 3)], [X, np.stack(parts[1:], 3)]):
        contrib("MultiHeadAttention", *inputs, num_heads=HEADS).gives(expected, rtol=1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    tables = normal(9, WIDTH // 2, seed=1), normal(9, WIDTH // 2, seed=2)
    check("RotaryEmbedding", X, [3], *tables, interleaved=interleaved)
    inputs = normal(BATCH, HEADS, TOKENS, 12), integers(0, 9, (BATCH, TOKENS)), *tables
    options = {"interleaved": interleaved, "num_heads": HEADS, "rotary_embedding_dim": WIDTH}
    check("RotaryEmbedding", *inputs, **options)


@pytest.mark.parametrize(
    ("tokens", "past", "lengths"),
    [(5, 0, [5, 5]), (1, 6, [7, 7]), (1, 6, [7, 3]), (3, 4, [7]), (1, 9, [4, 6])],
    ids=["prompt", "step", "padded step", "second prompt", "spare capacity"],
)
@pytest.mark.parametrize(
    "options", [{}, {"do_rotary": 1, "local_window_size": 3, "softcap": 2.0}], ids=["plain", "all"]
)
def test_group_query_attention(tokens, past, lengths, options):
    batch = len(lengths)
    parts = [normal(batch, tokens, heads * 16, seed=i) for i, heads in enumerate((4, 2, 2))]
    inputs = [np.concatenate(parts, 2), None, None] if options else parts
    inputs += [normal(batch, 2, past, 16, seed=seed) for seed in (3, 4)]
    inputs += [np.array(lengths, np.int32) - 1, np.int32(max(lengths))]
    if options:
        inputs += [normal(12, 8, seed=5), normal(12, 8, seed=6)]
    check("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **options)


def test_group_query_attention_refuses_lengths_beyond_its_cache():
    x, cache = normal(1, 1, 16), normal(1, 1, 2, 16)
    inputs = x, x, x, cache, cache, np.array([5], np.int32), np.int32(6)
    node = contrib("GroupQueryAttention", *inputs, outputs=3, num_heads=1, kv_num_heads=1)
    node.fails("seqlens_k")


def test_half_precision_keeps_a_fully_hidden_row_finite():
    inputs = [X, normal(HIDDEN, 3 * HIDDEN, seed=1) / 5, normal(3 * HIDDEN, seed=2)]
    inputs = [x.astype(np.float16) for x in inputs]
    mask = np.array([0, 3], np.int32)
    options = {"num_heads": HEADS, "mask_filter_value": float(np.finfo(np.float32).min)}
    (expected,) = contrib("Attention", *(x.astype("f4") for x in inputs), mask, **options).run()
    assert np.isfinite(expected).all()
    contrib("Attention", *inputs, mask, **options).gives(expected.astype(np.float16), rtol=1e-3)
