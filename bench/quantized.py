"""Latency and quality of models whose weights and activations have 8 bits."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench import peers
from bench.engines import Arrays, open_oarlock, open_ort
from bench.report import Case, Row, Settings, Table
from tools.zoo.catalogue import MODELS
from tools.zoo.fetch import fetch

QUANTIZED = Table(
    "8-bit models. A cosine is the mean over the rows of the first output, against float32's.",
    {
        "threads": ("threads", "d"),
        **peers.COLUMNS,
        "cosine": ("cosine", ".5f"),
        "ort_cosine": ("ORT's cosine", ".5f"),
    },
)


def mean_cosine(outputs: Arrays, exact: Arrays) -> float:
    name = next(iter(exact))
    a, b = outputs[name].astype(np.float64), exact[name].astype(np.float64)
    lengths = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return float(np.mean((a * b).sum(-1) / lengths))


def _latency(name: str, original: str, workload: str, settings: Settings) -> Iterator[Row]:
    path = fetch(MODELS[name])
    feeds = MODELS[original].workloads[workload]()
    exact = open_ort(fetch(MODELS[original]), 1).outputs(feeds)
    theirs = mean_cosine(open_ort(path, 1).outputs(feeds), exact)
    for threads in settings.threads:
        ours = open_oarlock(path, threads)
        yield {
            "threads": threads,
            **peers.against_peers(ours, path, feeds, threads, settings.rounds),
            "cosine": mean_cosine(ours.outputs(feeds), exact),
            "ort_cosine": theirs,
        }


CASES = [
    Case(f"{name}/{workload}", QUANTIZED, partial(_latency, name, original, workload))
    for name, original, workload in [
        ("minilm-int8", "minilm", "1x16"),
        ("minilm-int8", "minilm", "1x128"),
        ("minilm-int8-published", "minilm", "1x128"),
        ("minilm-int8-optimized", "minilm", "1x128"),
        ("resnet50-qdq", "resnet50-torchscript", "1x224"),
        ("mobilenetv2-qdq", "mobilenetv2-torchscript", "1x224"),
        ("resnet18-qoperator", "resnet18-torchscript", "1x224"),
    ]
]
