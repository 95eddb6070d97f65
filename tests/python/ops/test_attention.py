"""Attention and rotary embeddings, beyond what the node tests cover."""

import numpy as np
import pytest

from single_node import Node, integers, normal

Q, K, V = normal(2, 4, 5, 8), normal(2, 2, 7, 8, seed=1), normal(2, 2, 7, 6, seed=2)


@pytest.mark.parametrize("softcap", [0.0, 1.5])
@pytest.mark.parametrize("causal", [0, 1])
def test_masks_combine_and_may_hide_every_key(softcap, causal):
    mask = integers(0, 2, (4, 5, 6), bool)
    mask[1, 2] = False
    options = {"softcap": softcap, "is_causal": causal, "left_window_size": 2}
    Node("Attention", Q, K, V, mask, None, None, [3, 6], **options).matches_reference(1e-5)


@pytest.mark.parametrize("mode", [1, 2, 3])
def test_exposed_scores_with_a_cache(mode):
    options = {"qk_matmul_output_mode": mode, "softcap": 2.0, "is_causal": 1, "outputs": 4}
    node = Node("Attention", Q, K, V, normal(5, 10), K[:, :, :3], V[:, :, :3], **options)
    node.matches_reference(1e-5)


def test_nan_in_a_query_is_not_mistaken_for_a_hidden_row():
    q = Q.copy()
    q[0, 1, 2, 3] = np.nan
    Node("Attention", q, K, V, np.ones((5, 7), bool)).matches_reference(1e-5)


@pytest.mark.parametrize("length", [-1, 8])
def test_a_length_beyond_the_keys_is_refused(length):
    node = Node("Attention", Q, K, V, None, None, None, [3, length], is_causal=1)
    node.fails(f"nonpad_kv_seqlen is {length}, but must be from 0 to 7")


def test_mismatched_heads_are_refused():
    Node("Attention", Q[:, :3], K, V).fails("cannot share")


@pytest.mark.parametrize("interleaved", [0, 1])
def test_partial_rotary_embedding(interleaved):
    inputs = normal(2, 5, 3 * 40), normal(9, 18, seed=1), normal(9, 18, seed=2)
    options = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 36}
    Node("RotaryEmbedding", *inputs, integers(0, 9, (2, 5)), **options).matches_reference(1e-6)
    Node("RotaryEmbedding", *inputs, np.full((2, 5), 9), **options).fails("out of range")


def test_empty_operands():
    Node("Attention", Q[:0], K[:0], V[:0], is_causal=1).gives(normal(0, 4, 5, 6))
    Node("Attention", Q[:, :, :0], K, V, is_causal=1).gives(normal(2, 4, 0, 6))
    Node("Attention", Q, K[:, :, :0], V[:, :, :0]).gives(np.zeros((2, 4, 5, 6), np.float32))
