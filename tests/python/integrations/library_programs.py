"""Programs as the users of fastembed, piper-tts and silero-vad write them, with no word of Oarlock.

Usage: library_programs.py PROGRAM FOLDER RESULTS.npz, where FOLDER holds what the program reads.
"""

import sys
from pathlib import Path

import numpy as np

TEXTS = [
    "Pull evenly on both oars.",
    "The last train to the coast leaves at ten, and nobody wants to miss it.",
    "",
    "Ruderboote drehen sich zur schwächeren Seite.",
    "oar " * 40,
]


def is_onnx_runtime_loaded():
    return "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()


def embed(folder):
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(folder))
    return {
        "batch": list(model.embed(TEXTS)),
        "query": list(model.query_embed(TEXTS[0])),
        "in_a_child": list(model.embed(TEXTS, batch_size=2, parallel=1)),
    }


def speak(folder):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "model.onnx", folder / "config.json")
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    first, second = voice.synthesize("Pull evenly on both oars. Look astern.", without_noise)
    [noisy] = voice.synthesize("Look astern.")
    return {
        "first": first.audio_float_array,
        "second": second.audio_float_array,
        "noisy": noisy.audio_float_array,
        "rate": first.sample_rate,
    }


def listen(folder):
    import silero_vad
    import torch

    sound, results = torch.from_numpy(np.load(folder / "sound.npy")), {}
    for opset in (15, 16):
        model = silero_vad.load_silero_vad(onnx=True, opset_version=opset)
        spans = silero_vad.get_speech_timestamps(sound, model)
        results[f"spans_{opset}"] = [[span["start"], span["end"]] for span in spans]
        results[f"probabilities_{opset}"] = model.audio_forward(sound, 16000)
    results["at_8_khz"] = model.audio_forward(sound[::2], 8000)
    results["at_once"] = silero_vad.load_silero_vad(sequence=True).audio_forward(sound.numpy())
    return results


if __name__ == "__main__":
    program = {each.__name__: each for each in (embed, speak, listen)}[sys.argv[1]]
    results = {name: np.asarray(value) for name, value in program(Path(sys.argv[2])).items()}
    np.savez(sys.argv[3], **results, is_onnx_runtime_loaded=is_onnx_runtime_loaded())
