"""Every model of the zoo: where it comes from, where it is kept, and what to feed it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from tools.paths import cache_dir
from tools.zoo import feeds
from tools.zoo.feeds import Feeds

EXPORTERS = ("torchscript", "dynamo")
MODEL_FILE = "model.onnx"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Published:
    """Files of a Hugging Face repository, by the name that each gets in the zoo."""

    repository: str
    files: Mapping[str, str]


@dataclass(frozen=True)
class InWheel:
    requirement: str
    member: str


@dataclass(frozen=True)
class Exported:
    architecture: str
    exporter: str


@dataclass(frozen=True)
class Optimized:
    """Another model of the zoo, after ONNX Runtime's optimiser for transformers."""

    original: str
    heads: int
    width: int


@dataclass(frozen=True)
class DynamicBytes:
    """Another model of the zoo, after ONNX Runtime's dynamic quantiser."""

    original: str


@dataclass(frozen=True)
class FusedDecoder:
    """A Llama of a Hugging Face repository, in the operators of ONNX Runtime's model builder."""

    repository: str


@dataclass(frozen=True)
class FourBits:
    """Another model of the zoo, after ONNX Runtime's quantiser for weights."""

    original: str
    accuracy_level: int


@dataclass(frozen=True)
class EightBits:
    """An image model of the zoo, after ONNX Runtime's static quantiser."""

    original: str
    form: str


@dataclass(frozen=True)
class Model:
    name: str
    source: (
        Published
        | InWheel
        | Exported
        | Optimized
        | FusedDecoder
        | FourBits
        | DynamicBytes
        | EightBits
    )
    workloads: Mapping[str, Callable[[], Feeds]]
    # Inner values whose rounding errors the rest of the graph magnifies beyond the tolerance.
    unstable: tuple[str, ...] = ()
    # Whether ONNX Runtime's own rounding would use up much of the tolerance.
    needs_exact_oracle: bool = False

    @property
    def folder(self) -> Path:
        return _folder(self.name)

    @property
    def path(self) -> Path:
        return self.folder / MODEL_FILE


def _folder(name: str) -> Path:
    return cache_dir() / "zoo" / name


def _exports(
    architecture: str,
    workloads: Mapping[str, Callable[[], Feeds]],
    exporters: Iterable[str] = EXPORTERS,
) -> list[Model]:
    return [
        Model(f"{architecture}-{exporter}", Exported(architecture, exporter), workloads)
        for exporter in exporters
    ]


_IMAGE = {"1x224": feeds.images}
_ANY_IMAGE: dict[str, Callable[[], Feeds]] = {
    **_IMAGE,
    "3x131x187": partial(feeds.images, 3, 131, 187),
}
_SENTENCE = {"1x128": partial(feeds.sentences, 1, 128)}
_SMOLLM2 = {"prompt": partial(feeds.smollm2, 64, 0), "step": partial(feeds.smollm2, 1, 128)}
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

_MODELS = [
    Model(
        "minilm",
        Published("Xenova/all-MiniLM-L6-v2", {MODEL_FILE: "onnx/model.onnx"}),
        {
            "1x16": partial(feeds.sentences, 1, 16),
            **_SENTENCE,
            "32x128": partial(feeds.sentences, 32, 128),
        },
    ),
    *_exports("resnet18", _IMAGE),
    *_exports("resnet50", _IMAGE),
    *_exports("mobilenetv2", _IMAGE),
    # Exporting is slow, so these take turns at the exporters.
    *_exports("mobilenetv3", _IMAGE, ["dynamo"]),
    *_exports("efficientnet-b0", _ANY_IMAGE, ["torchscript"]),
    *_exports("resnext50", _ANY_IMAGE, ["torchscript"]),
    *_exports("densenet121", _IMAGE, ["torchscript"]),
    *_exports("convnext-tiny", _IMAGE, ["dynamo"]),
    *_exports("unet", _IMAGE, ["dynamo"]),
    # Rounding to 8 bits magnifies the last bit of a float, so their quality is measured instead.
    Model("resnet50-qdq", EightBits("resnet50-torchscript", "QDQ"), {}),
    Model("mobilenetv2-qdq", EightBits("mobilenetv2-torchscript", "QDQ"), {}),
    Model("resnet18-qoperator", EightBits("resnet18-torchscript", "QOperator"), {}),
    *_exports("vit", _IMAGE),
    *_exports("bert", _SENTENCE),
    Model("bert-optimized", Optimized("bert-torchscript", heads=12, width=768), _SENTENCE),
    # The optimiser finds attention and embeddings only as transformers 4 exported them, so this
    # is the file with com.microsoft's Attention and EmbedLayerNormalization.
    Model("minilm-optimized", Optimized("minilm", heads=12, width=384), _SENTENCE),
    # Rounding to 8 bits magnifies the last bit of a float, so their quality is measured instead.
    Model("minilm-int8", DynamicBytes("minilm"), {}),
    Model("minilm-int8-optimized", DynamicBytes("minilm-optimized"), {}),
    Model(
        "minilm-int8-published",
        Published("Xenova/all-MiniLM-L6-v2", {MODEL_FILE: "onnx/model_quantized.onnx"}),
        {},
    ),
    *_exports("gpt2", {"prompt": partial(feeds.gpt2, 64, 0), "step": partial(feeds.gpt2, 1, 128)}),
    *_exports("smollm2", _SMOLLM2),
    Model("smollm2-fused", FusedDecoder(SMOLLM2), _SMOLLM2),
    Model("smollm2-q4", FourBits("smollm2-fused", accuracy_level=0), _SMOLLM2),
    # It rounds its activations to 8 bits, so no two engines agree within the tolerance. Its
    # quality is measured instead.
    Model("smollm2-q4-int8", FourBits("smollm2-fused", accuracy_level=4), {}),
    # It magnifies the first layers' rounding. ONNX Runtime is itself up to 6e-5 from float64.
    *(
        replace(model, needs_exact_oracle=True)
        for model in _exports("whisper-encoder", {"30s": feeds.whisper_encoder})
    ),
    *_exports("whisper-decoder", {"step": partial(feeds.whisper_decoder, 32)}),
    Model(
        "silero-vad",
        InWheel("silero-vad>=6,<7", "silero_vad/data/silero_vad.onnx"),
        {"chunk": feeds.silero},
    ),
    Model(
        "piper",
        Published("rhasspy/piper-voices", {MODEL_FILE: _VOICE, "config.json": f"{_VOICE}.json"}),
        {"sentence": lambda: feeds.piper(_folder("piper"))},
        # The vocoder multiplies the error of its input by about eight. End to end, ONNX Runtime
        # differs from itself, unoptimised, by up to 1.1e-4 of the waveform's scale.
        unstable=("/Mul_7_output_0",),
    ),
    Model(
        "kokoro",
        Published(
            "onnx-community/Kokoro-82M-v1.0-ONNX",
            {MODEL_FILE: "onnx/model.onnx", "tokenizer.json": "tokenizer.json"},
        ),
        {"sentence": lambda: feeds.kokoro(_folder("kokoro"))},
        # It takes the sine of phases in the thousands, and then the angles of spectrum bins that
        # are nearly zero. ONNX Runtime differs from itself, unoptimised, by half the waveform.
        unstable=(
            "/decoder/decoder/generator/m_source/l_sin_gen/Resize_1_output_0",
            "/decoder/decoder/generator/STFT_output_0",
        ),
    ),
]

MODELS = {model.name: model for model in _MODELS}


def select(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The names that some pattern picks, or all of them when there is no pattern.

    A pattern is a glob over a whole name, or over its start up to a `-` or a `/`.
    """
    known = list(names)
    picked: set[str] = set()
    for pattern in patterns:
        matches = {n for n in known if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}[-/]*")}
        if not matches:
            raise ValueError(f"nothing is called '{pattern}'; choose from {', '.join(known)}")
        picked |= matches
    return [name for name in known if name in picked or not picked]
