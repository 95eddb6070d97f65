"""Streams SmolLM2's answer to a prompt, here or on a server. The keys and values of the text so far
stay where they were computed, and grow in place: only tokens and logits travel."""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import oarlock
from hub import download
from oarlock import rpc

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"
ZOO_NAME = "smollm2-q4-int8"


def default_model() -> str | Path:
    """The zoo's file if there is one, and otherwise the publisher's."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oarlock"
    in_zoo = Path(os.environ.get("OARLOCK_CACHE") or cache) / "zoo" / ZOO_NAME / "model.onnx"
    return in_zoo if in_zoo.exists() else download(REPOSITORY, "onnx/model_q4.onnx")


def generate(session: oarlock.Session, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, for ever."""
    names = {each.name for each in session.inputs}
    cache: dict[str, Any] = {
        each.name: np.zeros((1, int(each.shape[1]), 0, int(each.shape[3])), each.dtype)
        for each in session.inputs
        if each.name.startswith("past_key_values.") and each.shape
    }
    tokens, seen = prompt, 0
    while True:
        total = seen + len(tokens)
        text = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total)[None],
        }
        feeds = cache | {name: value for name, value in text.items() if name in names}
        outputs = session.run(feeds, resident=["present.*"])
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        tokens, seen = [int(outputs["logits"][0, -1].argmax())], total
        yield tokens[0]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="How do I row a boat in a straight line?")
    parser.add_argument("--model", help="another export of the same model")
    parser.add_argument("--tokens", type=int, default=200, help="at most this many (200)")
    parser.add_argument("--device", default="cpu")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--remote", metavar="ADDRESS", help="run on this server")
    where.add_argument("--tracker", metavar="ADDRESS", help="lease a server from this tracker")
    parser.add_argument("--key", default="", help="the kind of server")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    try:
        tokenizer = Tokenizer.from_file(download(REPOSITORY, "tokenizer.json")).compile()
        model = args.model or default_model()
    except Exception as error:  # The hub's client has no common base for its network errors.
        sys.exit(
            f"Cannot get {REPOSITORY} from huggingface.co ({type(error).__name__}). If only its "
            f"ONNX file is missing, run `make zoo ARGS={ZOO_NAME}`, or pass --model."
        )

    with ExitStack() as stack:
        if args.tracker:
            remote = stack.enter_context(rpc.request(args.tracker, args.key))
        else:
            remote = args.remote and stack.enter_context(rpc.connect(args.remote, args.key))
        session = (remote.load if remote else oarlock.Session)(model, device=args.device)

        prompt = list(tokenizer.encode(CHAT.format(args.prompt), padding=None).ids)
        answer: list[int] = []
        shown, times = "", [time.perf_counter()]
        for _, token in zip(range(args.tokens), generate(session, prompt), strict=False):
            times.append(time.perf_counter())
            if token == tokenizer.token_to_id(END):
                break
            answer.append(token)
            # A character may span tokens, and waits for the last of them.
            text = tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")
            print(text[len(shown) :], end="", flush=True)
            shown = text

    print()
    if len(times) > 2:
        first, rate = times[1] - times[0], (len(times) - 2) / (times[-1] - times[1])
        print(f"First token in {1e3 * first:.0f} ms, then {rate:.0f} a second.", file=sys.stderr)


if __name__ == "__main__":
    main()
