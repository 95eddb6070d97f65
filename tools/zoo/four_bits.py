"""Quantises a model's weights to 4 bits. Runs in the PyTorch environment, which has onnx-ir."""

import argparse

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original")
    parser.add_argument("accuracy_level", type=int)
    parser.add_argument("path")
    args = parser.parse_args()
    # Symmetric blocks of 32, as in llama.cpp's Q4_0.
    quantizer = MatMulNBitsQuantizer(
        onnx.load(args.original),
        block_size=32,
        is_symmetric=True,
        accuracy_level=args.accuracy_level or None,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    onnx.save(quantizer.model.model, args.path)


if __name__ == "__main__":
    main()
