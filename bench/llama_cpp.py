"""llama.cpp's speed on a Llama of the zoo, in its Q4_0 format.

It is used if `llama-bench` and `llama-quantize` are on PATH.
"""

import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import gguf
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

from tools.zoo.catalogue import FusedDecoder, Model
from tools.zoo.fetch import fetch


def _write(model: Path, repository: str, target: Path) -> None:
    """Without a vocabulary, which timing does not need."""
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for tensor in onnx.load(model).graph.initializer:
        # The output's weights stay apart from the embeddings, and so get 4 bits as they do in ONNX.
        if name := names.get_name(tensor.name, [".weight"]):
            array = numpy_helper.to_array(tensor)
            writer.add_tensor(name, array if name == "token_embd.weight" else array.T.copy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantized(model: Model, quantize: str) -> Path:
    assert isinstance(model.source, FusedDecoder)
    original, path = fetch(model), model.folder / "q4_0.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=model.folder) as folder:
            wide, narrow = Path(folder, "wide.gguf"), Path(folder, "narrow.gguf")
            _write(original, model.source.repository, wide)
            subprocess.run(
                [quantize, "--pure", wide, narrow, "Q4_0"], check=True, capture_output=True
            )
            narrow.rename(path)
    return path


def seconds_per_token(model: Model, history: int, steps: int, threads: int) -> float | None:
    """With or without its flash attention, whichever is faster."""
    bench, quantize = shutil.which("llama-bench"), shutil.which("llama-quantize")
    if not bench or not quantize:
        return None
    options = f"-p 0 -n {steps} -d {history} -t {threads} -fa 0,1 -r 5 -o json".split()
    command = [bench, "-m", str(_quantized(model, quantize)), *options]
    results = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return float(min(statistics.median(each["samples_ns"]) for each in results)) / 1e9 / steps
