"""A damaged model gives a clean error or a result: never a crash, a hang or an internal error.

The mutants are tried in a child process, which names each one first. To try some by themselves:
PYTHONPATH=.:build/python:tests/python/support python THIS_FILE FIRST_SEED END_SEED
"""

import faulthandler
import os
import random
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import oarlock
from onnx_cases import node_case, node_case_names, structured_case

BATCHES = 8
BATCH_SIZE = 2500
LARGEST_MODEL = 20_000
MEMORY_LIMIT = 3 << 30
RUN_SECONDS = 2
HANG_SECONDS = 30
INTEGERS = [0, 1, 2, 3, 5, 7, -1, -2, -5, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
NUMBERS = [0.0, -1.0, 0.5, 1e30, float("inf"), float("nan")]


def damage_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
        data[at : at + 1] = rng.choice([flipped, flipped, rng.randbytes(1), b"", b"\xff\xff"])
    return bytes(data)


def fields_of(message):
    for descriptor, value in message.ListFields():
        yield message, descriptor
        if descriptor.message_type:
            for child in value if descriptor.is_repeated else [value]:
                yield from fields_of(child)


def damage_field(rng, model, operators):
    fields = list(fields_of(model))
    in_nodes = [entry for node in model.graph.node for entry in fields_of(node)]
    message, descriptor = rng.choice(rng.choice([fields, in_nodes or fields]))
    value = getattr(message, descriptor.name)
    names = ["", *(name for node in model.graph.node for name in [*node.input, *node.output])]
    choices = {
        descriptor.CPPTYPE_INT64: INTEGERS,
        descriptor.CPPTYPE_INT32: range(30),
        descriptor.CPPTYPE_FLOAT: NUMBERS,
    }.get(descriptor.cpp_type)
    if descriptor.type == descriptor.TYPE_STRING:
        choices = operators if descriptor.name == "op_type" else names
    if not descriptor.is_repeated:
        if choices:
            setattr(message, descriptor.name, rng.choice(choices))
        else:
            message.ClearField(descriptor.name)
        return
    index, action = rng.randrange(len(value)), rng.randrange(4)
    if action == 0:
        value.append(value[index])
    elif action == 1 or not choices:
        del value[index]
    else:
        value[index] = rng.choice(choices)


def damage_array(rng, array):
    """Another rank, size or type, or one extreme element."""
    action = rng.randrange(6)
    if action == 0:
        return array[None]
    if action == 1:
        return array.reshape(-1)[: rng.choice([0, 1, None])]
    if action == 2 and array.ndim:
        axis = rng.randrange(array.ndim)
        return array.take(range(rng.randint(0, array.shape[axis])), axis)
    if action == 3:
        return np.ones(array.shape, rng.choice([bool, np.uint8, np.int64, np.float16, np.float32]))
    array = array.copy()
    if array.size and array.dtype.kind in "if":
        values = np.array(INTEGERS if array.dtype.kind == "i" else NUMBERS)
        array.flat[rng.randrange(array.size)] = rng.choice(values.astype(array.dtype))
    return array


def damage_inputs(rng, model, feeds):
    """Changes inputs along with their declarations, and makes some constant or symbolic."""
    tensors = [value for value in model.graph.input if isinstance(feeds[value.name], np.ndarray)]
    for value in tensors:
        array = feeds[value.name]
        if rng.randrange(len(tensors) + 1) == 0:
            array = feeds[value.name] = np.asarray(damage_array(rng, array))
        form = rng.randrange(3)
        tensor = numpy_helper.from_array(array, value.name)
        if form == 0:
            model.graph.initializer.append(tensor)
            model.graph.input.remove(value)
        else:
            shape = array.shape if form == 1 else [None] * array.ndim
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, tensor.data_type, shape))


def test_the_structured_case_runs_undamaged():
    case = structured_case()
    feeds = dict(zip("xc", case.data_sets[0][0], strict=True))
    assert oarlock.Session(case.model).run(feeds)["y"].tolist() == [[12.5, 12.5]]


def mutant(rng, names, operators):
    case = structured_case() if rng.randrange(10) == 0 else None
    while not case or len(case.model) > LARGEST_MODEL:
        case = node_case(rng.choice(names))
    model = onnx.load_from_string(case.model)
    feeds = dict(zip([v.name for v in model.graph.input], case.data_sets[0][0], strict=True))
    style = rng.randrange(4)
    if style == 0:
        return case.name, damage_bytes(rng, case.model), feeds
    if style != 1:
        damage_inputs(rng, model, feeds)
    if style != 2:
        for _ in range(rng.randint(1, 2)):
            damage_field(rng, model, operators)
    return case.name, model.SerializeToString(), feeds


def is_clean(error):
    if isinstance(error, oarlock.DeviceError):
        return "memory" in str(error)
    return isinstance(error, oarlock.ModelError | oarlock.InputError | oarlock.Timeout)


def try_mutants(seeds):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    names = node_case_names()
    operators = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
    for seed in seeds:
        with np.errstate(all="ignore"):
            name, model, feeds = mutant(random.Random(seed), names, operators)
        print(f"trying {seed} {name}", flush=True)
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            session = oarlock.Session(model, optimize=seed % 3 != 0, threads=1)
            fed = {value.name: feeds[value.name] for value in session.inputs if value.name in feeds}
            session.run(fed, timeout=RUN_SECONDS)
            print("ran")
        except Exception as error:
            print("refused" if is_clean(error) else f"unclean {seed} {name}: {error!r}")


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(BATCHES))
def test_mutants_of_the_node_tests(batch):
    child = subprocess.run(
        [sys.executable, __file__, str(batch * BATCH_SIZE), str((batch + 1) * BATCH_SIZE)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    lines = child.stdout.splitlines()
    assert child.returncode == 0, f"{lines[-1:]}\n{child.stderr}"
    assert [line for line in lines if line.startswith("unclean")] == []
    # Mutants that all fail in the reader, or none of which fail, would test little.
    assert min(lines.count("ran"), lines.count("refused")) > BATCH_SIZE // 10


if __name__ == "__main__":
    try_mutants(range(int(sys.argv[1]), int(sys.argv[2])))
