"""A text to judge language models on."""

from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tools.paths import ROOT


def sample_tokens(repository: str, count: int) -> NDArray[np.int64]:
    """The start of the project's licence, as a batch of one."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    text = " ".join((ROOT / "LICENSE").read_text().split())
    return np.array([list(tokenizer.encode(text, padding=None).ids)[:count]], np.int64)


def perplexity(logits: NDArray[Any], ids: NDArray[np.int64]) -> float:
    shifted = logits[0, :-1] - logits[0, :-1].max(-1, keepdims=True)
    chosen = np.take_along_axis(shifted, ids[0, 1:, None], -1)[:, 0]
    return float(np.exp(np.mean(np.log(np.exp(shifted).sum(-1)) - chosen)))
