"""The PyTorch modules that the zoo exports, with flat tensor inputs and outputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from tools.zoo.unet import unet

Axes = dict[int, str]
BATCH: Axes = {0: "batch"}
IMAGES: Axes = {0: "batch", 2: "height", 3: "width"}
TOKENS: Axes = {0: "batch", 1: "sequence"}
PAST: Axes = {0: "batch", 2: "past"}
PRESENT: Axes = {0: "batch", 2: "total"}


@dataclass(frozen=True)
class Architecture:
    """A module, the names and dynamic axes of its interface, and a maker of example inputs."""

    module: nn.Module
    inputs: dict[str, Axes]
    outputs: dict[str, Axes]
    example: Callable[[int, int, int], tuple[Tensor, ...]]  # batch, sequence, past


class Flat(nn.Module):
    """Calls a module through a function of positional tensors, which both exporters accept."""

    def __init__(self, inner: nn.Module, call: Callable[..., tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.inner = inner
        self.call = call
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self.call(self.inner, *tensors)


def _cache_names(prefix: str, layers: int, axes: Axes) -> dict[str, Axes]:
    return {f"{prefix}.{i}.{part}": axes for i in range(layers) for part in ("key", "value")}


def _to_cache(tensors: tuple[Tensor, ...]) -> DynamicCache:
    cache = DynamicCache()
    for index, (key, value) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(key, value, index)
        # `update` joins its arguments to an empty tensor, which has no place in the graph.
        cache.layers[index].keys, cache.layers[index].values = key, value
    return cache


def _from_cache(cache: DynamicCache) -> list[Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _random_cache(layers: int, batch: int, heads: int, length: int) -> list[Tensor]:
    return [torch.randn(batch, heads, length, 64) for _ in range(2 * layers)]


def _padded_mask(batch: int, length: int) -> Tensor:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 + 1 :] = 0
    return mask


def _classifier(module: nn.Module) -> Architecture:
    return Architecture(
        module,
        {"pixel_values": BATCH},
        {"logits": BATCH},
        lambda batch, _sequence, _past: (torch.randn(batch, 3, 224, 224),),
    )


def convnet(model: nn.Module) -> Architecture:
    return _classifier(Flat(model, lambda inner, images: (inner(images),)))


def resnet(name: str) -> Architecture:
    return convnet(timm.create_model(name, pretrained=True))


def _untrained(name: str) -> nn.Module:
    model = torchvision.models.get_model(name)
    for key, parameter in model.named_parameters():
        # ConvNeXt starts with its blocks all but switched off, which would hide their errors.
        if key.endswith("layer_scale"):
            nn.init.uniform_(parameter, 0.5, 1.5)
    # With the initial statistics, activations shrink at each layer and the logits are about 1e-9.
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.normal_(norm.bias, 0.5, 0.25)
    model.train()(torch.randn(8, 3, 224, 224))
    return model


def untrained(name: str, axes: Axes = BATCH) -> Architecture:
    return replace(convnet(_untrained(name)), inputs={"pixel_values": axes})


def vit() -> Architecture:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return _classifier(Flat(model, lambda inner, images: (inner(images).logits,)))


def bert() -> Architecture:
    return encoder(transformers.BertModel.from_pretrained("google-bert/bert-base-uncased"))


def encoder(model: transformers.BertModel) -> Architecture:
    def call(inner: nn.Module, ids: Tensor, mask: Tensor, types: Tensor) -> tuple[Tensor, ...]:
        result = inner(input_ids=ids, attention_mask=mask, token_type_ids=types)
        return result.last_hidden_state, result.pooler_output

    return Architecture(
        Flat(model, call),
        {"input_ids": TOKENS, "attention_mask": TOKENS, "token_type_ids": TOKENS},
        {"last_hidden_state": TOKENS, "pooler_output": BATCH},
        lambda batch, sequence, _past: (
            torch.randint(1000, 20000, (batch, sequence)),
            _padded_mask(batch, sequence),
            torch.randint(0, 2, (batch, sequence)),
        ),
    )


def language_model(name: str) -> Architecture:
    return decoder(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))


def decoder(model: transformers.PreTrainedModel) -> Architecture:
    config = model.config
    layers = config.num_hidden_layers
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)

    def call(
        inner: nn.Module, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor
    ) -> tuple[Tensor, ...]:
        result = inner(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=_to_cache(past),
            use_cache=True,
        )
        return result.logits, *_from_cache(result.past_key_values)

    return Architecture(
        Flat(model, call),
        {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKENS}
        | _cache_names("past_key_values", layers, PAST),
        {"logits": TOKENS} | _cache_names("present", layers, PRESENT),
        lambda batch, sequence, past: (
            torch.randint(0, config.vocab_size, (batch, sequence)),
            _padded_mask(batch, past + sequence),
            torch.arange(past, past + sequence).repeat(batch, 1),
            *_random_cache(layers, batch, heads, past),
        ),
    )


def _whisper() -> transformers.WhisperForConditionalGeneration:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_encoder() -> Architecture:
    """Also gives the keys and values of cross-attention, so that no decoder step repeats them."""
    model = _whisper()

    def call(inner: nn.Module, features: Tensor) -> tuple[Tensor, ...]:
        hidden = inner.model.encoder(features).last_hidden_state
        cross = [
            project(hidden).view(hidden.shape[0], hidden.shape[1], -1, 64).transpose(1, 2)
            for layer in inner.model.decoder.layers
            for project in (layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
        ]
        return hidden, *cross

    return Architecture(
        Flat(model, call),
        {"input_features": BATCH},
        {"last_hidden_state": BATCH} | _cache_names("cross", model.config.decoder_layers, BATCH),
        lambda batch, _sequence, _past: (torch.randn(batch, 80, 3000) / 2,),
    )


def whisper_decoder() -> Architecture:
    model = _whisper()
    layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads

    def call(inner: nn.Module, ids: Tensor, *cached: Tensor) -> tuple[Tensor, ...]:
        past, cross = _to_cache(cached[: 2 * layers]), _to_cache(cached[2 * layers :])
        hidden = inner.model.decoder(
            input_ids=ids,
            # Its presence turns cross-attention on; the keys and values come from the cache.
            encoder_hidden_states=cached[-1].transpose(1, 2).flatten(2),
            past_key_values=EncoderDecoderCache(past, cross),
            use_cache=True,
        ).last_hidden_state
        return inner.proj_out(hidden), *_from_cache(past)

    return Architecture(
        Flat(model, call),
        {"input_ids": TOKENS}
        | _cache_names("past_key_values", layers, PAST)
        | _cache_names("cross", layers, BATCH),
        {"logits": TOKENS} | _cache_names("present", layers, PRESENT),
        lambda batch, sequence, past: (
            torch.randint(0, 50000, (batch, sequence)),
            *_random_cache(layers, batch, heads, past),
            *_random_cache(layers, batch, heads, 1500),
        ),
    )


ARCHITECTURES: dict[str, Callable[[], Architecture]] = {
    "resnet18": partial(resnet, "resnet18.a1_in1k"),
    "resnet50": partial(resnet, "resnet50.a1_in1k"),
    "mobilenetv2": partial(untrained, "mobilenet_v2"),
    "mobilenetv3": partial(untrained, "mobilenet_v3_large"),
    "efficientnet-b0": partial(untrained, "efficientnet_b0", IMAGES),
    "resnext50": partial(untrained, "resnext50_32x4d", IMAGES),
    "densenet121": partial(untrained, "densenet121"),
    "convnext-tiny": partial(untrained, "convnext_tiny"),
    "unet": lambda: convnet(unet()),
    "vit": vit,
    "bert": bert,
    "gpt2": partial(language_model, "openai-community/gpt2"),
    "smollm2": partial(language_model, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "whisper-encoder": whisper_encoder,
    "whisper-decoder": whisper_decoder,
}
