"""oarlock.ort's OrtValue and IOBinding. What takes `ort` runs on ONNX Runtime too."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto

import oarlock.ort
from models import RELU, TWO_OUTPUTS, parse

X = np.array([-1, 2], np.float32)
APPEND = parse("""(float[1, n, 2] past, float[1, 1, 2] new) => (float[1, m, 2] present) {
    present = Concat<axis = 1>(past, new)
}""")


def test_a_value_shares_its_array(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 8)
    assert value.is_tensor() and value.has_value()
    assert not value.is_tensor_sequence() and not value.is_sparse_tensor()
    assert value.data_ptr() == array.ctypes.data == value.numpy().ctypes.data
    value.update_inplace(np.array([3, 4], np.float32))
    assert array.tolist() == np.asarray(value).tolist() == np.from_dlpack(value).tolist() == [3, 4]
    with pytest.raises(RuntimeError):
        value.update_inplace(np.zeros(3, np.float32))


def test_other_ways_to_make_a_value(ort):
    make = ort.OrtValue
    assert make.ortvalue_from_numpy(np.arange(4)[::2]).numpy().tolist() == [0, 2]
    assert make.ortvalue_from_numpy(np.array(1.0)).shape() == []
    for source in (X.copy(), X.copy().__dlpack__()):
        assert_array_equal(make.from_dlpack(source).numpy(), X, strict=True)
    for element in (np.int32, TensorProto.INT32):
        value = make.ortvalue_from_shape_and_type([2, 3], element)
        assert (value.shape(), value.data_type()) == ([2, 3], "tensor(int32)")
    for refused in (np.array(["text"]), [1.0]):
        with pytest.raises(RuntimeError):
            make.ortvalue_from_numpy(refused)


def test_bits_of_a_type_that_numpy_lacks(ort):
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    model = parse("(bfloat16[n] x) => (float[n] y) { y = Cast<to = 1>(x) }")
    assert value.data_type() == "tensor(bfloat16)"
    assert_array_equal(ort.InferenceSession(model).run(None, {"x": value})[0], X)


def test_run_with_ort_values(ort):
    model = parse(
        "(float[n] x) => (float[n] y, seq(float[n]) s) { y = Neg(x) s = SequenceConstruct(x) }"
    )
    feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    y, items = ort.InferenceSession(model).run_with_ort_values(None, feeds)
    assert_array_equal(y.numpy(), -X)
    assert items.is_tensor_sequence() and items.data_type() == "seq(tensor(float))"


def test_outputs_come_in_the_order_of_binding(ort):
    session = ort.InferenceSession(TWO_OUTPUTS)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("b")
    binding.bind_output("a", "cpu")
    assert [value.has_value() for value in binding.get_outputs()] == [False, False]
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert [each.tolist() for each in binding.copy_outputs_to_cpu()] == [[1, -2], [0, 2]]
    b = binding.get_outputs()[0]
    b.numpy()[0] = 7
    assert (b.device_name(), b.numpy().tolist()) == ("cpu", [7, -2])


def test_the_callers_buffers_are_read_and_written_at_each_run(ort):
    session = ort.InferenceSession(TWO_OUTPUTS)
    x, a, b = X.copy(), np.zeros_like(X), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("a", "cpu", 0, TensorProto.FLOAT, a.shape, a.ctypes.data)
    binding.bind_ortvalue_output("b", ort.OrtValue.ortvalue_from_numpy(b))
    for _ in range(2):
        x *= -3
        session.run_with_iobinding(binding)
        assert_array_equal([a, b], [np.maximum(x, 0), -x])


def test_an_output_is_bound_as_the_next_input(ort):
    session = ort.InferenceSession(APPEND)
    binding, caches = session.io_binding(), []
    binding.bind_cpu_input("past", np.zeros((1, 0, 2), np.float32))
    for step in range(5):
        binding.bind_cpu_input("new", np.full((1, 1, 2), step, np.float32))
        binding.clear_binding_outputs()
        binding.bind_output("present")
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("past", binding.get_outputs()[0])
        caches.append(binding.copy_outputs_to_cpu()[0])
    assert [cache[0, :, 0].tolist() for cache in caches] == [list(range(n + 1)) for n in range(5)]


def test_mistakes_in_a_binding(ort):
    session = ort.InferenceSession(RELU)
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="absent"):
        binding.bind_cpu_input("absent", X)
    with pytest.raises(ValueError):
        binding.bind_output("y", buffer_ptr=X.ctypes.data)
    with pytest.raises(ValueError):
        ort.InferenceSession(RELU).run_with_iobinding(binding)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    for y in (np.zeros(3, np.float32), np.zeros(2, np.float64)):
        binding.bind_output("y", "cpu", 0, y.dtype.type, y.shape, y.ctypes.data)
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
        assert not y.any()
    binding.bind_output("y")
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError, match="x"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("element", "shape", "address"),
    [(np.float32, [2], 0), (np.float32, [-2], 64), (object, [2], 64), (TensorProto.INT4, [2], 64)],
)
def test_buffers_that_cannot_be(element, shape, address):
    binding = oarlock.ort.InferenceSession(RELU).io_binding()
    with pytest.raises(RuntimeError, match="cannot"):
        binding.bind_input("x", "cpu", 0, element, shape, address)


def test_values_on_a_device(on_gpu):
    on_gpu("""
        import oarlock.ort as ort
        kind, index = GPU.split(":")
        provider = {"cuda": "CUDAExecutionProvider", "opencl": "OpenCLExecutionProvider"}[kind]
        session = ort.InferenceSession(RELU, providers=[(provider, {"device_id": index})])
        assert session.get_providers()[0] == provider
        x = np.array([-1, 2], np.float32)
        source = ort.OrtValue.ortvalue_from_numpy(x, kind, int(index))
        assert session.run(None, {"x": source})[0].tolist() == [0, 2]

        binding = session.io_binding()
        binding.bind_ortvalue_input("x", source)
        binding.bind_output("y", kind, int(index))
        source.update_inplace(-x)
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == kind
        assert binding.copy_outputs_to_cpu()[0].tolist() == [1, 0]

        target = ort.OrtValue.ortvalue_from_shape_and_type([2], np.float32, kind, int(index))
        binding.bind_ortvalue_output("y", target)
        session.run_with_iobinding(binding)
        assert (target.device_name(), target.numpy().tolist()) == (kind, [1, 0])

        if kind == "cuda":
            assert ort.get_available_providers()[0] == provider and ort.get_device() == "GPU"
            binding.bind_input("x", kind, int(index), np.float32, [2], source.data_ptr())
            binding.bind_output("y", kind, int(index), np.float32, [2], target.data_ptr())
            for scale in (3, 4, 5):
                source.update_inplace(scale * x)
                session.run_with_iobinding(binding)
                assert target.numpy().tolist() == [0, 2 * scale]
            assert ort.OrtValue.from_dlpack(target).data_ptr() == target.data_ptr()
        else:
            with pytest.raises(RuntimeError, match="cannot be shared by its address"):
                target.data_ptr()
    """)
