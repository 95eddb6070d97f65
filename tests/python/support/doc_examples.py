"""The examples in the manual, and the files that they take for granted.

docs/development.md says how to write one. As a program, this runs those on its standard input.
"""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

_BLOCK = re.compile(
    r"^(?P<skip> *<!-- not run: \S.*-->\n)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<code>(?s:.*?))^(?P=indent)```$"
    r"|^<!-- setup\n(?P<setup>(?s:.*?))^-->$",
    re.MULTILINE,
)
_LANGUAGES = {"python": "python", "py": "python", "sh": "sh", "bash": "sh", "shell": "sh"}
_NEEDS_CHECKOUT = re.compile(
    r"^(make|ninja|cmake|pip) |-m bench|(build|examples|tools)/", re.MULTILINE
)
_NOT_TO_BE_RUN = re.compile(
    r"""\b(?!lab:9190|board:9090)[\w.-]+:\d{4,5}\b | (?<!"board"),\ 9[01]90\b
    | https?:// | 0\.0\.0\.0
    | oarlock\ (serve|tracker|query(?!\ lab:9190))\b
    | \b(ray|fastembed|huggingface_hub)\b""",
    re.VERBOSE,
)


class Example(NamedTuple):
    line: int
    language: str
    code: str
    is_run: bool = True


def examples_in(text):
    found = []
    for block in _BLOCK.finditer(text):
        part = "code" if block["setup"] is None else "setup"
        language = _LANGUAGES.get(block["language"]) if part == "code" else "python"
        if language:
            line = text.count("\n", 0, block.start(part)) + 1
            code = textwrap.dedent(block[part])
            is_skipped = block["skip"] or (language == "sh" and _NEEDS_CHECKOUT.search(code))
            found.append(Example(line, language, code, not is_skipped))
    return found


def localize(code, tracker, server):
    """The code as it is run. Whatever would leave loopback, download or never end is refused."""
    if found := _NOT_TO_BE_RUN.search(code):
        raise ValueError(f"an example with {found[0]!r} must be marked as not run")
    host, port = server.split(":")
    code = code.replace("lab:9190", tracker).replace("board:9090", server)
    code = code.replace('"board", 9090', f'"{host}", {port}').replace("cuda:0", "opencl:0")
    return re.sub(r"oarlock bench (?!.*--runs)", "oarlock bench --runs 1 ", code)


def write_files(folder):
    from safetensors.numpy import save_file

    from models import parse, random

    weights = {
        "encoder.weight": random(8, 3, 3, 3, seed=1) / 5,
        "classifier.weight": random(8, 10, seed=2),
        "classifier.bias": random(10, seed=3),
    }
    model = parse(
        """(float[batch, 3, height, width] x) => (float[batch, 10] y) {
            ["/encoder/Conv"] c = Conv<strides = [2, 2]>(x, "encoder.weight")
            ["/encoder/Relu"] r = Relu(c)
            ["/encoder/Add"] "/encoder/Add_output_0" = Add(r, c)
            ["/encoder/GlobalAveragePool"] p = GlobalAveragePool("/encoder/Add_output_0")
            ["/Flatten"] f = Flatten(p)
            ["/classifier/MatMul"] m = MatMul(f, "classifier.weight")
            ["/classifier/Add"] logits = Add(m, "classifier.bias")
            ["/Softmax"] y = Softmax(logits)
        }""",
        weights=weights,
    )
    decoder = parse("""(float[1, 2, new, 4] x, float[1, 2, past, 4] "past_key_values.0.key")
        => (float[1, 2, new, 4] y, float[1, 2, total, 4] "present.0.key") {
        "present.0.key" = Concat<axis = 2>("past_key_values.0.key", x)
        y = Relu(x)
    }""")
    (folder / "model.onnx").write_bytes(model)
    (folder / "decoder.onnx").write_bytes(decoder)
    save_file(weights, folder / "model.safetensors")
    np.save(folder / "x.npy", random(1, 3, 16, 16))
    np.savez(folder / "feeds.npz", x=random(1, 3, 16, 16))


def _run(page, examples):
    import oarlock

    x, step = np.load("x.npy"), np.ones((1, 2, 1, 4), np.float32)
    names = {"__name__": "__main__", "np": np, "oarlock": oarlock, "x": x, "feeds": {"x": x}}
    names["decoder_feeds"] = {"x": step, "past_key_values.0.key": step}
    if any(re.search(r"(?<![\w.])onnx\.", example.code) for example in examples):
        names["onnx"] = __import__("onnx")  # It is slow to import.
    for line, language, code, _ in examples:
        if language == "python":
            exec(compile("\n" * (line - 1) + code, page, "exec"), names)
        elif subprocess.run(["bash", "-euo", "pipefail", "-c", code]).returncode != 0:
            sys.exit(f"{Path(page).name}:{line}: the example failed")


if __name__ == "__main__":
    _run(sys.argv[1], [Example(*each) for each in json.load(sys.stdin)])
