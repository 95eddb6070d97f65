"""Fourier transforms, windows and filter banks, beyond what the node tests cover."""

import numpy as np
import pytest
from onnx import TensorProto

from single_node import Node, normal


@pytest.mark.parametrize("length", [1, 2, 7, 64, 96, 125, 127, 400, 2 * 31 * 37, 4096, 10007])
@pytest.mark.parametrize("inverse", [0, 1])
def test_dft_of_any_length(length, inverse):
    Node("DFT", normal(5, length, 2), inverse=inverse).matches_reference(2e-6)
    Node("DFT", normal(length, 2, dtype=float), inverse=inverse).matches_reference(1e-14)


@pytest.mark.parametrize("length", [6, 7, 20, 101])
def test_dft_cuts_or_pads_to_its_length(length):
    real, spectrum = normal(2, 9, 3, 1), normal(2, 9, 3, 2)
    Node("DFT", real, length, 1, onesided=1).matches_reference(2e-6)
    Node("DFT", spectrum, length, -3).matches_reference(2e-6)
    Node("DFT", spectrum, length, axis=1, onesided=1, inverse=1, opset=17).matches_reference(2e-6)


def test_dft_refuses_a_bad_axis_or_length():
    Node("DFT", normal(4, 2), None, -1).fails("last axis")
    Node("DFT", normal(4, 2), None, 2**63 - 1).fails("axis 9223372036854775807 is out of range")
    Node("DFT", normal(4, 3)).fails("size 1 .real. or 2")
    Node("DFT", normal(4, 2), -1).fails("negative")


@pytest.mark.parametrize("length", [20, 100])
def test_stft(length):
    window = normal(length, seed=1)
    Node("STFT", normal(2, 333, 1), 7, window).matches_reference(2e-6)
    Node("STFT", normal(2, 333, 2), 50, None, length, onesided=0).matches_reference(2e-6)
    Node("STFT", normal(2, 333), 7, window, length, opset=17).matches_onnxruntime(1e-4)


def test_stft_refuses_a_short_signal_or_a_bad_step():
    Node("STFT", normal(1, 8, 1), 2, None, 16).fails("cannot cut|negative")
    Node("STFT", normal(1, 8, 1), 0, None, 4).fails("cannot cut|negative")


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("opset", [17, 29])
def test_windows(op, opset):
    Node(op, 400, opset=opset).matches_reference(1e-6)
    node = Node(op, 9, periodic=0, output_datatype=TensorProto.FLOAT16, opset=opset)
    node.matches_reference(1e-3)


def test_mel_weight_matrix_with_bands_narrower_than_a_bin():
    edges = np.float32(20), np.float32(7600)
    Node("MelWeightMatrix", 80, 400, 16000, *edges).matches_reference(1e-6)
