"""Seeded random ONNX models, made of the patterns that the compiler fuses and of near misses."""
