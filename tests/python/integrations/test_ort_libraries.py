"""Unmodified libraries give the same results under `python -m oarlock.ort` as on ONNX Runtime."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import library_programs
from processes import PACKAGES, PATIENCE
from tools.accuracy import check_outputs
from tools.environments import Environment
from tools.zoo import audio
from tools.zoo.catalogue import MODELS
from tools.zoo.fetch import fetch

pytestmark = pytest.mark.slow

LIBRARIES = Environment("libraries", Path(__file__).with_name("environments") / "libraries.txt")


@pytest.fixture(scope="module")
def on_both(tmp_path_factory):
    """Gives the results of a program on Oarlock, and on ONNX Runtime."""

    def run(launcher, program, folder):
        path = tmp_path_factory.mktemp(program) / "results.npz"
        subprocess.run(
            [LIBRARIES.python(), *launcher, library_programs.__file__, program, folder, path],
            env=LIBRARIES.variables() | {"PYTHONPATH": str(PACKAGES), "HF_HUB_OFFLINE": "1"},
            check=True,
            timeout=3 * PATIENCE,
        )
        with np.load(path) as file:
            results = dict(file)
        assert results.pop("is_onnx_runtime_loaded") == (not launcher)
        return results

    return lambda *arguments: (run(["-m", "oarlock.ort"], *arguments), run([], *arguments))


@pytest.fixture(scope="module")
def voices(on_both):
    return on_both("speak", fetch(MODELS["piper"]).parent)


def test_fastembed(on_both, tmp_path):
    for name in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"):
        (tmp_path / Path(name).name).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
    actual, expected = on_both("embed", tmp_path)
    assert expected["in_a_child"].shape == (len(library_programs.TEXTS), 384)
    check_outputs(actual, expected)
    # A child that had imported the real ONNX Runtime would agree to the last bit.
    assert not np.array_equal(actual["in_a_child"], expected["in_a_child"])


def test_piper(voices):
    actual, expected = voices
    for sentence in ("first", "second"):
        assert actual[sentence].shape == expected[sentence].shape
        # The zoo's standard for this model, which magnifies rounding errors.
        error = np.linalg.norm(actual[sentence] - expected[sentence])
        assert error < 1e-3 * np.linalg.norm(expected[sentence])
    # The engines draw different noise, so these can only be alike.
    assert 0.5 < actual["noisy"].size / expected["noisy"].size < 2
    assert 0.5 < actual["noisy"].std() / expected["noisy"].std() < 2


def test_silero_vad(on_both, voices, tmp_path):
    voice = voices[1]
    sentences = [audio.resample(voice[name], int(voice["rate"])) for name in ("first", "second")]
    sound = np.concatenate([np.pad(each, audio.RATE // 2) for each in sentences])
    np.save(tmp_path / "sound.npy", sound.astype(np.float32))
    actual, expected = on_both("listen", tmp_path)
    assert len(expected["spans_16"]) == len(sentences)
    check_outputs(actual, expected)
