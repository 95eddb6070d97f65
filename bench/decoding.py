"""Language models: a step that feeds its cache back, a prompt, and the quality of the answers."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench import llama_cpp, probe
from bench.engines import OARLOCK, OPENVINO, ORT, open_oarlock, open_openvino, open_ort
from bench.paired import Timings, time_paired, wait_until_idle
from bench.report import Case, Row, Settings, Table
from bench.stepping import STEPS, Decoder, resident_growth
from tools.zoo import feeds
from tools.zoo.catalogue import MODELS, SMOLLM2, FourBits
from tools.zoo.fetch import fetch
from tools.zoo.text import perplexity, sample_tokens

_SPEED = {
    "threads": ("threads", "d"),
    "oarlock_ms": ("Oarlock ms", ".2f"),
    "over_ort": ("over ORT", ".2f"),
    "over_openvino": ("over OpenVINO", ".2f"),
}
STEP = Table(
    f"Decoding: one of {STEPS} steps after that much history. The traffic is the weights that are "
    "multiplied, as the file has them, and the cache.",
    {
        **_SPEED,
        "over_llama_cpp": ("over llama.cpp", ".2f"),
        "gb_per_second": ("GB/s", ".1f"),
        "share_of_bandwidth": ("of bandwidth", ".0%"),
    },
)
PROMPT = Table("Reading a prompt.", _SPEED)
QUALITY = Table(
    "Quality on a text: perplexity, and how often the likeliest token is the float32 model's.",
    {
        "oarlock_perplexity": ("Oarlock", ".3f"),
        "ort_perplexity": ("ORT", ".3f"),
        "float32_perplexity": ("float32", ".3f"),
        "oarlock_agreement": ("Oarlock agrees", ".1%"),
        "ort_agreement": ("ORT agrees", ".1%"),
    },
)
MEMORY = Table(
    "What loading and decoding add to a fresh process, and its ratio to the file plus the cache.",
    {
        "oarlock_mb": ("Oarlock MB", ".0f"),
        "ort_mb": ("ORT MB", ".0f"),
        "needed_mb": ("needed MB", ".0f"),
        "ratio": ("ratio", ".2f"),
    },
)


@dataclass(frozen=True)
class Subject:
    name: str
    repository: str
    feeds: Callable[[int, int], feeds.Feeds]  # By the numbers of new and of past tokens.
    histories: tuple[int, ...]


SUBJECTS = [
    # Its positions end at 1,024.
    Subject("gpt2-dynamo", "openai-community/gpt2", feeds.gpt2, (128, 1024 - 2 * STEPS)),
    *(
        Subject(f"smollm2-{form}", SMOLLM2, feeds.smollm2, (128, 1024))
        for form in ("dynamo", "fused", "q4", "q4-int8")
    ),
]


def _decoders(path: Path, threads: int, trial: feeds.Feeds) -> dict[str, Decoder]:
    decoders = {
        OARLOCK: Decoder([open_oarlock(path, threads)], resident=True),
        ORT: Decoder([open_ort(path, threads)]),
    }
    try:
        # Its results lie in the request that gave them, so two take turns, and nothing is copied.
        openvino = Decoder([open_openvino(path, threads) for _ in range(2)])
        openvino.time_steps(trial, 2)
    except RuntimeError as error:
        print(f"OpenVINO cannot run this model: {str(error).strip()[-200:]}", file=sys.stderr)
        return decoders
    return decoders | {OPENVINO: openvino}


def _speed(timings: Timings, threads: int) -> Row:
    peers = {ORT: "over_ort", OPENVINO: "over_openvino"}
    ratios = {key: timings.speedup(OARLOCK, p) for p, key in peers.items() if p in timings.rounds}
    return {"threads": threads, "oarlock_ms": 1e3 * timings.seconds(OARLOCK), **ratios}


def _cache_bytes(subject: Subject, tokens: int) -> int:
    one = subject.feeds(1, 1)
    return tokens * sum(array.nbytes for name, array in one.items() if name.startswith("past"))


def _multiplied_bytes(path: Path) -> int:
    """Tables that are only looked up in are left out."""
    graph = onnx.load(path).graph
    looks_up = ("Gather", "GatherBlockQuantized", "RotaryEmbedding")
    read = {name for node in graph.node if node.op_type not in looks_up for name in node.input}
    return sum(len(tensor.raw_data) for tensor in graph.initializer if tensor.name in read)


def _own_time(call: Callable[[], Any]) -> float:
    wait_until_idle()
    return float(call())


def _step(subject: Subject, history: int, settings: Settings) -> Iterator[Row]:
    model = MODELS[subject.name]
    path, start = fetch(model), subject.feeds(1, history)
    traffic = _multiplied_bytes(path) + _cache_bytes(subject, history + STEPS // 2)
    for threads in settings.threads:
        contenders = {
            name: partial(decoder.time_steps, start, STEPS)
            for name, decoder in _decoders(path, threads, start).items()
        }
        row = _speed(time_paired(contenders, settings.rounds, _own_time), threads)
        wait_until_idle()
        row["bandwidth"] = import_module(f"{OARLOCK}._core").read_bandwidth(threads)
        row["gb_per_second"] = traffic / row["oarlock_ms"] / 1e6
        row["share_of_bandwidth"] = row["gb_per_second"] / row["bandwidth"]
        if isinstance(model.source, FourBits):
            original = MODELS[model.source.original]
            if seconds := llama_cpp.seconds_per_token(original, history, STEPS, threads):
                row["over_llama_cpp"] = 1e3 * seconds / row["oarlock_ms"]
        yield row


def _prompt(subject: Subject, length: int, settings: Settings) -> Iterator[Row]:
    path, prompt = fetch(MODELS[subject.name]), subject.feeds(length, 0)
    for threads in settings.threads:
        decoders = _decoders(path, threads, subject.feeds(1, 1))
        contenders = {name: partial(each.run, prompt) for name, each in decoders.items()}
        yield _speed(time_paired(contenders, settings.rounds), threads)


def _quality(subject: Subject, settings: Settings) -> Iterator[Row]:
    model, threads = MODELS[subject.name], max(settings.threads)
    original = MODELS[model.source.original] if isinstance(model.source, FourBits) else model
    ids = sample_tokens(subject.repository, 1000)
    text = subject.feeds(ids.shape[1], 0) | {"input_ids": ids}
    ours = open_oarlock(fetch(model), threads).outputs(text)["logits"]
    theirs, exact = (open_ort(fetch(m), threads).outputs(text)["logits"] for m in (model, original))
    yield {
        "oarlock_perplexity": perplexity(ours, ids),
        "ort_perplexity": perplexity(theirs, ids),
        "float32_perplexity": perplexity(exact, ids),
        "oarlock_agreement": float(np.mean(ours.argmax(-1) == exact.argmax(-1))),
        "ort_agreement": float(np.mean(theirs.argmax(-1) == exact.argmax(-1))),
    }


def _memory(subject: Subject, settings: Settings) -> Iterator[Row]:
    path, tokens = fetch(MODELS[subject.name]), 200
    ours, theirs = (
        probe.measure(
            partial(resident_growth, steps=tokens, resident=engine == OARLOCK),
            engine,
            path,
            subject.feeds(1, 0),
            max(settings.threads),
        )["growth_mb"]
        for engine in (OARLOCK, ORT)
    )
    files = path.parent.glob(f"{path.name}*")
    needed = (sum(file.stat().st_size for file in files) + _cache_bytes(subject, tokens)) / 1e6
    yield {"oarlock_mb": ours, "ort_mb": theirs, "needed_mb": needed, "ratio": ours / needed}


CASES = [
    *(
        Case(f"decode/{subject.name}/{history}", STEP, partial(_step, subject, history))
        for subject in SUBJECTS
        for history in subject.histories
    ),
    *(Case(f"prefill/{s.name}/128", PROMPT, partial(_prompt, s, 128)) for s in SUBJECTS),
    *(Case(f"quality/{s.name}", QUALITY, partial(_quality, s)) for s in SUBJECTS),
    *(Case(f"resident/{s.name}", MEMORY, partial(_memory, s)) for s in SUBJECTS if "q4" in s.name),
]
