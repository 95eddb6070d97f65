"""Real models, unedited, against ONNX Runtime. `make zoo` provides them."""

from collections import Counter

import numpy as np
import pytest

import oarlock
from tools.accuracy import Oracle, check_outputs
from tools.zoo import audio, feeds
from tools.zoo.catalogue import EXPORTERS, MODELS, EightBits, select
from tools.zoo.stages import check_in_stages, oracle_for
from zoo_models import next_step, path

pytestmark = pytest.mark.slow

# An operator is hot above this share of a run's arithmetic or memory traffic. Unlike time, those
# are the same on every run.
HOT_SHARE = 0.01
PIPER_RATE = 22050


class Pair:
    """One compilation of a model, and its oracle."""

    def __init__(self, name, **options):
        self.session = oarlock.Session(path(name), **options)
        self.oracle = oracle_for(MODELS[name])

    def run(self, ours, theirs=None):
        """Both engines' outputs, checked. Each may be given feeds that carry its own state."""
        actual, expected = self.session.run(ours), self.oracle.run(theirs or ours)
        check_outputs(actual, expected)
        return actual, expected


@pytest.fixture(scope="module")
def speech():
    """A sentence from the Piper voice, at 16 kHz."""
    voice = Oracle(path("piper")).run(feeds.piper(MODELS["piper"].folder))["output"]
    return audio.resample(voice.ravel(), PIPER_RATE)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", [name for name in MODELS if not MODELS[name].unstable])
def test_benchmarked_workloads_match(name, threads):
    pair = Pair(name, threads=threads)
    for make_feeds in MODELS[name].workloads.values():
        pair.run(make_feeds())


@pytest.mark.parametrize("name", ["minilm", "resnet18-dynamo", "silero-vad"])
def test_unoptimised_programs_match(name):
    Pair(name, optimize=False).run(next(iter(MODELS[name].workloads.values()))())


@pytest.mark.parametrize("name", MODELS)
def test_no_hot_operator_runs_on_the_reference_back_end(name):
    session = oarlock.Session(path(name))
    for workload, make_feeds in MODELS[name].workloads.items():
        kernels = session.profile(make_feeds()).kernels
        assert {row.backend for row in kernels} <= {"cpu", "reference"}
        for cost in ("flops", "bytes"):
            total = sum(getattr(row, cost) for row in kernels)
            shares = Counter()
            for row in kernels:
                if row.backend == "reference":
                    shares[row.kernel] += getattr(row, cost) / total
            hot = {kernel: share for kernel, share in shares.items() if share > HOT_SHARE}
            assert total > 0
            assert not hot, f"shares of the {cost} of {workload}"


@pytest.mark.parametrize("name", select(MODELS, ["minilm-int8"]))
def test_quantised_encoders_are_as_near_float32_as_in_onnx_runtime(name):
    pair, batch = Pair(name), feeds.sentences(8, 64, padded=True)
    kernels = {row.kernel.split(".")[0] for row in pair.session.profile(batch).kernels}
    assert kernels & {"integer_matmul", "byte_matmul", "matmul"} == {"integer_matmul"}
    real = batch["attention_mask"] == 1
    ours, theirs, exact = (
        engine.run(batch)["last_hidden_state"][real]
        for engine in (pair.session, pair.oracle, Oracle(path("minilm")))
    )
    assert np.linalg.norm(ours - exact) < 1.05 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("name", [n for n in MODELS if isinstance(MODELS[n].source, EightBits)])
def test_quantised_image_models_are_as_near_float32_as_in_onnx_runtime(name):
    pair, batch = Pair(name), feeds.images(batch=8)
    kernels = pair.session.profile(batch).kernels
    integer = sum(row.flops for row in kernels if row.kernel.startswith("integer_"))
    assert integer > 0.98 * sum(row.flops for row in kernels)
    assert {row.backend for row in kernels} == {"cpu"}
    (ours,), (theirs,), (exact,) = (
        engine.run(batch).values()
        for engine in (pair.session, pair.oracle, Oracle(path(MODELS[name].source.original)))
    )
    assert np.linalg.norm(ours - exact) < 1.05 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("name", [n for n in select(MODELS, ["minilm", "bert"]) if "int8" not in n])
def test_one_compilation_serves_any_padded_batch(name):
    pair = Pair(name)
    for batch, length in [(4, 37), (1, 3), (2, 130), (9, 16), (4, 37)]:
        pair.run(feeds.sentences(batch, length, padded=True))


def test_minilm_ignores_what_lies_under_the_padding():
    pair, batch = Pair("minilm"), feeds.sentences(32, 128, padded=True)
    real = batch["attention_mask"] == 1
    scribbled = batch | {"input_ids": np.where(real, batch["input_ids"], 4242)}
    clean, other = pair.run(batch)[0], pair.session.run(scribbled)
    check_outputs(*({"tokens": outputs["last_hidden_state"][real]} for outputs in (other, clean)))


@pytest.mark.parametrize("name", [name for name in MODELS if "1x224" in MODELS[name].workloads])
def test_image_models_take_a_batch(name):
    Pair(name).run(feeds.images(batch=3))


def decode_greedily(pair, ours, theirs, steps, end=None):
    """The tokens that both engines choose, each from its own KV cache, as batch by step."""
    tokens = []
    while len(tokens) < steps:
        actual, expected = pair.run(ours, theirs)
        ours, theirs = next_step(ours, actual), next_step(theirs, expected)
        np.testing.assert_array_equal(ours["input_ids"], theirs["input_ids"])
        tokens.append(ours["input_ids"])
        if (tokens[-1] == end).all():
            break
    return np.hstack(tokens)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_gpt2_chooses_the_same_tokens(exporter):
    pair = Pair(f"gpt2-{exporter}")
    ids = [464, 3139, 286, 4881, 318]  # "The capital of France is"
    prompt = feeds.gpt2(len(ids), past=0) | {"input_ids": np.array([ids])}
    tokens = decode_greedily(pair, prompt, prompt, steps=24)

    # The cache must change nothing: reading the whole text at once predicts the same tokens.
    text = np.hstack([[ids], tokens[:, :-1]])
    logits = pair.run(feeds.gpt2(text.shape[1], past=0) | {"input_ids": text})[0]["logits"]
    np.testing.assert_array_equal(logits[:, len(ids) - 1 :].argmax(axis=-1), tokens)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_gpt2_decodes_a_batch_padded_on_the_left(exporter):
    mask = np.array([[1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1]])
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
    prompt = feeds.gpt2(6, past=0, batch=2) | {"attention_mask": mask, "position_ids": positions}
    assert decode_greedily(Pair(f"gpt2-{exporter}"), prompt, prompt, steps=6).shape == (2, 6)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_whisper_transcribes_the_same_tokens(exporter, speech):
    features = {"input_features": audio.whisper_features(speech)}
    ours, theirs = (
        feeds.whisper_decoder(past=0) | {k: v for k, v in encoded.items() if k.startswith("cross.")}
        for encoded in Pair(f"whisper-encoder-{exporter}").run(features)
    )
    decoder = Pair(f"whisper-decoder-{exporter}")
    (tokens,) = decode_greedily(decoder, ours, theirs, steps=40, end=feeds.WHISPER_END)
    assert tokens[-1] == feeds.WHISPER_END
    assert {6582, 6810} <= set(tokens)  # " boat", " river"


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_streams_with_its_state(rate, speech):
    pair = Pair("silero-vad")
    chunk, context = rate * 32 // 1000, rate * 4 // 1000
    voice = audio.resample(speech, audio.RATE, rate)
    # One stream ends with a second of silence, and the other starts with it.
    streams = np.stack([np.pad(voice, (0, rate)), np.pad(voice, (rate, 0))])
    states = [np.zeros((2, 2, 128), np.float32)] * 2
    heard = [], []
    for start in range(0, streams.shape[1] - chunk - context, chunk):
        step = {"input": streams[:, start : start + context + chunk], "sr": np.array(rate)}
        results = [
            engine.run(step | {"state": state})
            for engine, state in zip((pair.session, pair.oracle), states, strict=True)
        ]
        states = [result["stateN"] for result in results]
        check_outputs(*({"state": state} for state in states))
        for probabilities, result in zip(heard, results, strict=True):
            probabilities.append(result["output"])
    actual, expected = (np.hstack(probabilities) for probabilities in heard)
    # Checked as a whole, because a silent chunk's probability is too near zero to set a scale.
    check_outputs({"speech": actual}, {"speech": expected})
    assert actual[1, :25].max() < 0.5
    assert actual[1, 40:].max() > 0.9


def speak(name, sentence):
    """Checks a voice stage by stage, then gives both engines' waveforms from the unedited file."""
    pair = Pair(name)
    check_in_stages(MODELS[name], sentence, lambda cut, given: oarlock.Session(cut).run(given))
    (actual,), (expected,) = (e.run(sentence).values() for e in (pair.session, pair.oracle))
    assert actual.shape == expected.shape
    return actual, expected


@pytest.mark.parametrize("words", [2, 7, 11])
def test_piper_says_the_same(words):
    phonemes = " ".join(feeds.PHONEMES.split()[:words])
    actual, expected = speak("piper", feeds.piper(path("piper").parent, phonemes))
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


def test_kokoro_says_the_same():
    actual, _ = speak("kokoro", feeds.kokoro(path("kokoro").parent))
    assert np.isfinite(actual).all()
