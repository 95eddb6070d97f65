"""Fuses a BERT into com.microsoft operators. Runs in the PyTorch environment, which has sympy."""

import argparse

from onnxruntime.transformers.optimizer import optimize_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original")
    parser.add_argument("heads", type=int)
    parser.add_argument("width", type=int)
    parser.add_argument("path")
    args = parser.parse_args()
    model = optimize_model(args.original, "bert", args.heads, args.width)
    if not any(node.domain == "com.microsoft" for node in model.nodes()):
        raise SystemExit(f"The optimiser fused nothing in {args.original}.")
    model.save_model_to_file(args.path)


if __name__ == "__main__":
    main()
