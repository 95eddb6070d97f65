"""A model with MiniLM's interface that needs no download.

Its tokens are runs of four letters and its weights are random. Random vectors are nearly
orthogonal, so texts come out similar when they share pieces of words.
"""

import zlib

import numpy as np
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 4096
WIDTH = 1024


def tokenize(text: str) -> list[int]:
    letters = f" {text.lower()} ".ljust(4).encode()
    return [zlib.crc32(letters[i : i + 4]) % VOCABULARY for i in range(len(letters) - 3)]


def build_model() -> bytes:
    rng = np.random.default_rng(0)
    weights = {
        "embeddings": rng.normal(0, 1, (VOCABULARY, WIDTH)),
        "dense": rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)),
        "scale": np.ones(WIDTH),
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["embeddings", "input_ids"], ["embedded"]),
            helper.make_node("MatMul", ["embedded", "dense"], ["mixed"]),
            helper.make_node("Tanh", ["mixed"], ["activated"]),
            helper.make_node("Add", ["activated", "embedded"], ["sum"]),
            helper.make_node("LayerNormalization", ["sum", "scale"], ["last_hidden_state"]),
        ],
        "spelling",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"])
            for name in ("input_ids", "attention_mask", "token_type_ids")
        ],
        [
            helper.make_tensor_value_info(
                "last_hidden_state", TensorProto.FLOAT, ["batch", "sequence", WIDTH]
            )
        ],
        [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())
