"""Realistic, repeatable inputs for the zoo's models."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools.zoo import audio

Feeds = dict[str, NDArray[Any]]

# "The boat drifted slowly down the river, and nobody was rowing."
PHONEMES = "ðə bˈoʊt dɹˈɪftᵻd slˈoʊli dˌaʊn ðə ɹˈɪvɚ, ænd nˈoʊbɑːdi wʌz ɹˈoʊɪŋ."
# Start of transcript, English, transcribe, no timestamps.
WHISPER_PROMPT = [50258, 50259, 50359, 50363]
WHISPER_END = 50257


def images(batch: int = 1, height: int = 224, width: int = 224) -> Feeds:
    """Patches of colour with some grain, at the scale of a normalised photograph."""
    rng = np.random.default_rng(0)
    colours = rng.normal(0, 1, (batch, 3, 8, 8))
    patches = colours[:, :, np.arange(height) * 8 // height][..., np.arange(width) * 8 // width]
    return {"pixel_values": (patches + rng.normal(0, 0.2, patches.shape)).astype(np.float32, "C")}


def sentences(batch: int, length: int, padded: bool = False) -> Feeds:
    """BERT tokens between [CLS] and [SEP]. With `padded`, every row but the first ends early."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, length, batch) if padded else np.full(batch, length)
    lengths[0] = length
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = rng.integers(2000, 12000, (batch, length)) * mask
    ids[:, 0] = 101
    ids[np.arange(batch), lengths - 1] = 102
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _cache(prefix: str, layers: int, shape: tuple[int, ...]) -> Feeds:
    rng = np.random.default_rng(1)
    return {
        f"{prefix}.{layer}.{part}": rng.standard_normal(shape, np.float32) / 2
        for layer in range(layers)
        for part in ("key", "value")
    }


def _tokens(length: int, past: int, batch: int) -> Feeds:
    return {
        "input_ids": np.random.default_rng(0).integers(256, 8000, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    }


def gpt2(length: int, past: int, batch: int = 1) -> Feeds:
    return _tokens(length, past, batch) | _cache("past_key_values", 12, (batch, 12, past, 64))


def smollm2(length: int, past: int, batch: int = 1) -> Feeds:
    return _tokens(length, past, batch) | _cache("past_key_values", 30, (batch, 3, past, 64))


def whisper_encoder() -> Feeds:
    return {"input_features": audio.whisper_features(audio.vowel(10))}


def whisper_decoder(past: int) -> Feeds:
    """The prompt when there is no past, and otherwise one step."""
    return (
        {"input_ids": np.array([[440] if past else WHISPER_PROMPT], np.int64)}
        | _cache("past_key_values", 4, (1, 6, past, 64))
        | _cache("cross", 4, (1, 6, 1500, 64))
    )


def silero(rate: int = audio.RATE) -> Feeds:
    """The start of a stream: a chunk of 32 ms after 4 ms of context."""
    return {
        "input": audio.resample(audio.vowel(0.036), audio.RATE, rate)[None],
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": np.array(rate, np.int64),
    }


def piper(folder: Path, phonemes: str = PHONEMES) -> Feeds:
    """Both noise scales are zero, so that the voice is the same on every run."""
    table = json.loads((folder / "config.json").read_bytes())["phoneme_id_map"]
    ids = [id_ for symbol in "_".join(f"^{phonemes}$") for id_ in table[symbol]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro(folder: Path, phonemes: str = PHONEMES) -> Feeds:
    """The style is a small random vector in place of one of the published voices."""
    table = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    return {
        "input_ids": np.array([[table[symbol] for symbol in f"${phonemes}$"]], np.int64),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
