"""Writes a Llama as published decoders spell it: with GroupQueryAttention, RotaryEmbedding and
fused norms. Runs in the PyTorch environment."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

MICROSOFT = "com.microsoft"


class Writer:
    def __init__(self, model: transformers.LlamaForCausalLM) -> None:
        self.model = model
        self.config = model.config
        self.weights = {name: x.numpy() for name, x in model.state_dict().items()}
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def constant(self, name: str, array: NDArray[Any]) -> str:
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def node(self, op: str, name: str, *inputs: str, more: Any = (), **attributes: Any) -> str:
        """Its first output is named as it is."""
        self.nodes.append(helper.make_node(op, inputs, [name, *more], name, **attributes))
        return name

    def linear(self, name: str, x: str, output: str = "") -> str:
        weights = self.constant(f"{name}.weight", self.weights[f"{name}.weight"].T)
        return self.node("MatMul", output or name, x, weights)

    def norm(self, name: str, x: str, skip: str = "") -> tuple[str, str]:
        """The norm of x + skip, and that sum."""
        scale = self.constant(f"{name}.weight", self.weights[f"{name}.weight"])
        epsilon = self.config.rms_norm_eps
        if not skip:
            return self.node("SimplifiedLayerNormalization", name, x, scale, epsilon=epsilon), x
        op, more = "SkipSimplifiedLayerNormalization", ["", "", f"{name}.sum"]
        self.node(op, name, x, skip, scale, more=more, domain=MICROSOFT, epsilon=epsilon)
        return name, more[-1]

    def positions_and_lengths(self) -> None:
        positions = torch.arange(self.config.max_position_embeddings)[None]
        tables = self.model.model.rotary_emb(torch.zeros(1), positions)
        for name, table in zip(("cos", "sin"), tables, strict=True):
            self.constant(name, table[0, :, : self.config.head_dim // 2].numpy())
        one = self.constant("one", np.array(1))
        axes = self.constant("axes", np.array([1]))
        last = self.node("Sub", "last", self.node("ReduceSum", "seen", "attention_mask", axes), one)
        self.node("Cast", "seqlens_k", last, to=TensorProto.INT32)
        total = self.node("Gather", "total", self.node("Shape", "shape", "attention_mask"), one)
        self.node("Cast", "total_length", total, to=TensorProto.INT32)

    def attention(self, name: str, layer: int, x: str) -> str:
        q, k, v = (self.linear(f"{name}.{part}_proj", x) for part in "qkv")
        tables = ("position_ids", "cos", "sin")
        q, k = (
            self.node("RotaryEmbedding", f"{x}.rotated", x, *tables, domain=MICROSOFT)
            for x in (q, k)
        )
        heads = self.node(
            "GroupQueryAttention",
            name,
            *(q, k, v, *cache_names("past_key_values", layer), "seqlens_k", "total_length"),
            more=cache_names("present", layer),
            domain=MICROSOFT,
            num_heads=self.config.num_attention_heads,
            kv_num_heads=self.config.num_key_value_heads,
        )
        return self.linear(f"{name}.o_proj", heads)

    def perceptron(self, name: str, x: str) -> str:
        gate, up = (self.linear(f"{name}.{part}_proj", x) for part in ("gate", "up"))
        gate = self.node("Mul", f"{name}.silu", gate, self.node("Sigmoid", f"{name}.sigmoid", gate))
        return self.linear(f"{name}.down_proj", self.node("Mul", f"{name}.gated", gate, up))

    def write(self) -> onnx.ModelProto:
        self.positions_and_lengths()
        table = "model.embed_tokens.weight"
        x = self.node("Gather", "embedded", self.constant(table, self.weights[table]), "input_ids")
        skip, layers = "", range(self.config.num_hidden_layers)
        for layer in layers:
            name = f"model.layers.{layer}"
            normed, x = self.norm(f"{name}.input_layernorm", x, skip)
            skip = self.attention(f"{name}.self_attn", layer, normed)
            normed, x = self.norm(f"{name}.post_attention_layernorm", x, skip)
            skip = self.perceptron(f"{name}.mlp", normed)
        self.linear("lm_head", self.norm("model.norm", x, skip)[0], "logits")

        declare = helper.make_tensor_value_info

        def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            shape = ["batch", self.config.num_key_value_heads, length, self.config.head_dim]
            names = [name for layer in layers for name in cache_names(prefix, layer)]
            return [declare(name, TensorProto.FLOAT, shape) for name in names]

        lengths = {"input_ids": "sequence", "attention_mask": "total", "position_ids": "sequence"}
        inputs = [declare(name, TensorProto.INT64, ["batch", n]) for name, n in lengths.items()]
        logits = declare("logits", TensorProto.FLOAT, ["batch", "sequence", self.config.vocab_size])
        graph = helper.make_graph(
            self.nodes,
            "decoder",
            inputs + caches("past_key_values", "past"),
            [logits, *caches("present", "total")],
            self.initializers,
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def cache_names(prefix: str, layer: int) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for part in ("key", "value")]


def check(model: transformers.LlamaForCausalLM, path: Path) -> None:
    session = onnxruntime.InferenceSession(path)
    ids = np.arange(1000, 1007)[None]
    empty = np.zeros((1, model.config.num_key_value_heads, 0, model.config.head_dim), np.float32)
    feeds = {x.name: empty for x in session.get_inputs()}
    feeds |= {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": ids - 1000}
    expected = model(torch.from_numpy(ids)).logits.numpy()
    tolerance = 1e-3 * float(np.abs(expected).max())
    np.testing.assert_allclose(session.run(["logits"], feeds)[0], expected, rtol=0, atol=tolerance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    with torch.no_grad():
        model = transformers.LlamaForCausalLM.from_pretrained(args.repository, dtype=torch.float32)
        onnx.save(Writer(model).write(), args.path)
        check(model, args.path)


if __name__ == "__main__":
    main()
