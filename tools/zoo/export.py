"""Exports one architecture to ONNX. Runs in the PyTorch environment that `make zoo` creates."""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from tools.zoo.architectures import ARCHITECTURES, Architecture

# Batch, sequence and past. Traced sizes differ from each other and from 0 and 1, which
# exporters take for constants.
TRACED_SIZES = (2, 5, 3)
CHECKED_SIZES = [(1, 7, 0), (3, 1, 9)]


def export_torchscript(architecture: Architecture, path: Path) -> None:
    torch.onnx.export(
        architecture.module,
        architecture.example(*TRACED_SIZES),
        path,
        dynamo=False,
        opset_version=17,
        input_names=list(architecture.inputs),
        output_names=list(architecture.outputs),
        dynamic_axes=architecture.inputs | architecture.outputs,
    )


def export_dynamo(architecture: Architecture, path: Path) -> None:
    torch.onnx.export(
        architecture.module,
        architecture.example(*TRACED_SIZES),
        path,
        dynamo=True,
        verbose=False,
        input_names=list(architecture.inputs),
        output_names=list(architecture.outputs),
        dynamic_shapes=(tuple(architecture.inputs.values()),),
    )


def check(architecture: Architecture, path: Path) -> None:
    """Holds the file against PyTorch at other sizes, since tracing can freeze one silently."""
    session = onnxruntime.InferenceSession(path)
    for sizes in CHECKED_SIZES:
        inputs = architecture.example(*sizes)
        feeds = {name: x.numpy() for name, x in zip(architecture.inputs, inputs, strict=True)}
        results = zip(session.run(None, feeds), architecture.module(*inputs), strict=True)
        for actual, expected in results:
            tolerance = 1e-3 * float(expected.abs().max())
            np.testing.assert_allclose(actual, expected.numpy(), rtol=0, atol=tolerance)


EXPORTERS = {"torchscript": export_torchscript, "dynamo": export_dynamo}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=ARCHITECTURES)
    parser.add_argument("exporter", choices=EXPORTERS)
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)
    with torch.no_grad():
        architecture = ARCHITECTURES[args.architecture]()
        EXPORTERS[args.exporter](architecture, args.path)
        check(architecture, args.path)


if __name__ == "__main__":
    main()
