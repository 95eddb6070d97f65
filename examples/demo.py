"""Ranks sentences by how well they answer a query, with MiniLM running on Oarlock."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import demo_offline
import oarlock
from hub import download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I row a boat in a straight line?"
SENTENCES = [
    "The compiler folds constants before it plans memory.",
    "Pull evenly on both oars and keep your eyes on a landmark astern.",
    "Sourdough needs a warm kitchen and a patient baker.",
    "A rowing boat turns towards the side that pulls less.",
    "The last train to the coast leaves at ten.",
    "Kayaks hold their course better with a small fin under the hull.",
]

Tokenize = Callable[[str], list[int]]


def get_model() -> tuple[str | bytes, Tokenize]:
    print(f"Getting {REPOSITORY} (90 MB, kept for next time)", flush=True)
    try:
        model = download(REPOSITORY, "onnx/model.onnx")
        vocabulary = download(REPOSITORY, "tokenizer.json")
    except Exception as error:  # The hub's client has no common base for its network errors.
        print(f"huggingface.co is out of reach ({type(error).__name__}).")
        print("Running a small generated model instead. It compares spelling, not meaning.")
        return demo_offline.build_model(), demo_offline.tokenize
    tokenizer = Tokenizer.from_file(vocabulary).compile()
    return model, lambda text: list(tokenizer.encode(text, padding=None).ids)


def pad(rows: list[list[int]]) -> dict[str, NDArray[np.int64]]:
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return {
        "input_ids": ids,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
    }


def similarities(hidden: NDArray[Any], mask: NDArray[Any]) -> list[float]:
    """The cosine between the first text's mean token vector and that of each other text."""
    vectors = (hidden * mask[..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return [float(vector @ vectors[0]) for vector in vectors[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    args = parser.parse_args()

    model, tokenize = get_model()
    feeds = pad([tokenize(text) for text in (args.query, *args.sentences)])

    start = time.perf_counter()
    session = oarlock.Session(model)
    load_seconds = time.perf_counter() - start

    run_seconds = []
    for _ in range(10):
        start = time.perf_counter()
        outputs = session.run(feeds)
        run_seconds.append(time.perf_counter() - start)

    scores = similarities(outputs["last_hidden_state"], feeds["attention_mask"])
    print(f"\n{args.query}")
    for score, sentence in sorted(zip(scores, args.sentences, strict=True), reverse=True):
        print(f"  {score:5.2f}  {sentence}")
    texts, tokens = feeds["input_ids"].shape
    print(f"\nLoaded and compiled in {1e3 * load_seconds:.0f} ms.")
    run_ms = 1e3 * statistics.median(run_seconds)
    print(f"Embedded {texts} texts of {tokens} tokens in {run_ms:.1f} ms.")


if __name__ == "__main__":
    main()
