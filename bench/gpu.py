"""Latency on a GPU, beside eager PyTorch in float32 with TF32 off.

The models are generated, with random weights, so it needs PyTorch but no network. Both sides take
their inputs from the host and return their results to it; a decoder's cache stays on the device.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers

import oarlock
from bench.paired import time_paired
from bench.report import Case, Printer, Row, Settings, Table
from tools.zoo.architectures import Architecture, convnet, decoder, encoder
from tools.zoo.export import export_torchscript

TOLERANCE = 1e-3  # Of the largest magnitude in the result.
PROMPT_TOKENS = 32
NEW_TOKENS = 16

TABLE = Table(
    "Milliseconds for a run, or for a token; the error is against PyTorch",
    {
        "batch": ("batch", ".0f"),
        "oarlock_ms": ("Oarlock", ".3f"),
        "torch_ms": ("PyTorch", ".3f"),
        "speedup": ("speed-up", ".2f"),
        "error": ("error", ".0e"),
    },
)


@dataclass(frozen=True)
class Model:
    make: Callable[[], Architecture]
    batches: tuple[int, ...]
    decodes: bool = False


def _bert(**sizes: int) -> Architecture:
    return encoder(transformers.BertModel(transformers.BertConfig(**sizes)))


MODELS = {
    "resnet18": Model(lambda: convnet(torchvision.models.resnet18()), (1, 32)),
    "resnet50": Model(lambda: convnet(torchvision.models.resnet50()), (1, 32)),
    "minilm": Model(
        partial(_bert, hidden_size=384, num_hidden_layers=6, intermediate_size=1536), (1, 32)
    ),
    "bert": Model(_bert, (1, 32)),
    "gpt2": Model(
        lambda: decoder(transformers.GPT2LMHeadModel(transformers.GPT2Config())), (1,), True
    ),
}


class Contenders:
    """One model in both engines. Each method returns the first output, on the host."""

    def __init__(self, architecture: Architecture, path: Path, device: str) -> None:
        self.names = list(architecture.inputs)
        self.session = oarlock.Session(path, device=device, strict=True)
        self.torch_device = device if device.startswith("cuda") else "cpu"
        self.module = architecture.module.to(self.torch_device)

    def oarlock(self, inputs: list[Any]) -> list[Any]:
        feeds = dict(zip(self.names, inputs, strict=True))
        resident = ["present.*"] if self.names[-1].startswith("past") else []
        return list(self.session.run(feeds, resident=resident).values())

    def torch(self, inputs: list[Any]) -> list[Any]:
        first, *rest = self.module(*(torch.as_tensor(x, device=self.torch_device) for x in inputs))
        return [first.cpu().numpy(), *rest]


def _decode(step: Callable[[list[Any]], list[Any]], inputs: list[Any]) -> list[Any]:
    """Feeds the same tokens whatever the logits say, so that both engines do the same work."""
    token, _, _, *cache = inputs
    for position in range(PROMPT_TOKENS, PROMPT_TOKENS + NEW_TOKENS):
        mask = np.ones((len(token), position + 1), np.int64)
        logits, *cache = step([token, mask, np.full_like(token, position), *cache])
    return [logits]


def _measure(model: Model, device: str, most_batch: int, settings: Settings) -> Iterator[Row]:
    architecture = model.make()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        export_torchscript(architecture, path)
        both = Contenders(architecture, path, device)
        for batch in (batch for batch in model.batches if batch <= most_batch):
            sizes = (batch, 1, PROMPT_TOKENS) if model.decodes else (batch, 128, 0)
            inputs = [tensor.numpy() for tensor in architecture.example(*sizes)]
            calls = {
                name: partial(_decode, step, inputs) if model.decodes else partial(step, inputs)
                for name, step in (("oarlock", both.oarlock), ("torch", both.torch))
            }
            expected = calls["torch"]()[0]
            timings = time_paired(calls, settings.rounds)
            # Checked last, when graphs are being replayed.
            error = np.abs(calls["oarlock"]()[0] - expected).max() / np.abs(expected).max()
            scale = 1e3 / (NEW_TOKENS if model.decodes else 1)
            yield {
                "batch": batch,
                "oarlock_ms": timings.seconds("oarlock") * scale,
                "torch_ms": timings.seconds("torch") * scale,
                "speedup": timings.speedup("oarlock", over="torch"),
                "error": float(error),
            }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--device", default="cuda:0", help="PyTorch uses the CPU beside OpenCL")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--most-batch", type=int, default=sys.maxsize)
    parser.add_argument("--json", type=Path, help="a file for the figures")
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    cases = [
        Case(name, TABLE, partial(_measure, MODELS[name], args.device, args.most_batch))
        for name in args.models or MODELS
    ]
    printer, results, is_right = Printer(cases, sys.stdout), [], True
    for case in cases:
        try:
            for row in case.run(Settings(args.rounds, ())):
                printer.row(case, row)
                results.append({"model": case.name, "device": args.device, **row})
                is_right &= row["error"] <= TOLERANCE
        except oarlock.Error as error:
            printer.line(case, f"failed: {error}")
            is_right = False
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
