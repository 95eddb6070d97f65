"""Benchmarks against ONNX Runtime, run as `make bench`."""
