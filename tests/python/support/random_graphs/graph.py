"""A model under construction, with the shape of each value in each run."""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from random_graphs.sizes import RUNS, Size, at, broadcast, combine, is_fixed

OPSET = 21


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


class Graph:
    """With `noise`, inner values become outputs, weights are shared and declarations say less."""

    def __init__(self, seed, noise, dtype=np.float32):
        self.random = random.Random(seed)
        self._numbers = np.random.default_rng(seed)
        self._noise, self._dtype = noise, np.dtype(dtype)
        self.element = helper.np_dtype_to_tensor_dtype(self._dtype)
        self.growth = 1  # Multiplies the next symbolic size in the second run.
        self.feeds = [{} for _ in range(RUNS)]
        self._inputs, self._initializers, self._weights = [], [], []
        self._nodes, self.outputs, self._visible = [], [], []
        self._names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def noisy(self, probability):
        return self._noise and self.chance(probability)

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self):
        self._names += 1
        return f"v{self._names}"

    def size(self, *, empty=True):
        """Small, and often symbolic. Then it is 1 in the third run, and may be 0 in the last."""
        if self.chance(0.5):
            return self.pick(1, 2, 3, 4, 6)
        last = 0 if empty and self.chance(0.5) else 2
        growth, self.growth = self.growth, 1
        return Size((self.pick(2, 3), self.pick(4, 5, 7) * growth, 1, last))

    def _stored(self, array):
        """In the graph's own type, if it holds floats."""
        array = np.asarray(array)
        with np.errstate(over="ignore"):
            return array.astype(self._dtype) if array.dtype == np.float32 else array

    def feed(self, arrays, shape):
        """An input, from its contents in each run."""
        arrays = [self._stored(array) for array in arrays]
        value = Value(self.name(), tuple(shape))
        declared = [size if is_fixed(size) else self._size_name(size) for size in shape]
        element = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        self._inputs.append(
            helper.make_tensor_value_info(
                value.name, element, None if shape and self.noisy(0.01) else declared
            )
        )
        for feeds, array in zip(self.feeds, arrays, strict=True):
            feeds[value.name] = array
        return value

    def _size_name(self, size):
        if self.noisy(0.1):
            return self.pick(None, None, "shared_by_mistake")
        return "n" + "_".join(map(str, size.runs))

    def normal(self, shape, run=0):
        return np.asarray(self._numbers.standard_normal([at(s, run) for s in shape]), np.float32)

    def input(self, shape, transform=np.asarray):
        arrays = [np.asarray(transform(self.normal(shape, run))) for run in range(RUNS)]
        return self.feed(arrays, shape)

    def constant(self, array, dtype=None):
        array = (
            self._stored(np.asarray(array, np.float32))
            if dtype is None
            else np.asarray(array, dtype)
        )
        tensor = numpy_helper.from_array(array, self.name())
        if self.chance(0.3):
            self._nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        else:
            self._initializers.append(tensor)
        return Value(tensor.name, np.shape(array))

    def ints(self, values):
        if self.noisy(0.02):
            return self.feed([np.array(values, np.int64)] * RUNS, np.shape(values))
        return self.constant(values, np.int64)

    def weight(self, shape, scale=1.0):
        """Constant: stored, shared with an earlier user, or computed from other constants."""
        shape = tuple(shape)
        earlier = [w for w, its_scale in self._weights if (w.shape, its_scale) == (shape, scale)]
        if earlier and self.noisy(0.5):
            return self.pick(*earlier)
        if shape and self.noisy(0.15):
            return self.op("Transpose", self.weight(shape[::-1], scale), shape=shape)
        if self.noisy(0.1):
            return self.map("Mul", self.weight(shape, scale), self.weight(shape[-1:]))
        array = self._stored(self.normal(shape) * np.float32(scale))
        self._initializers.append(numpy_helper.from_array(array, self.name()))
        self._weights.append((Value(self._initializers[-1].name, shape), scale))
        return self._weights[-1][0]

    def tensor(self, shape):
        """Any value of that shape: an earlier one, a weight or a new input."""
        earlier = [value for value in self._visible if value.shape == tuple(shape)]
        if earlier and self.noisy(0.6):
            return self.pick(*earlier)
        return self.weight(shape) if is_fixed(*shape) and self.noisy(0.4) else self.input(shape)

    def offer(self, value):
        """Lets later patterns use a value, whose elements are of moderate size."""
        self._visible.append(value)
        return value

    def operand_for(self, shape):
        """A value that broadcasts to the shape, perhaps along an axis in only some runs."""

        def shrink(size):
            if not is_fixed(size) and self.noisy(0.15):
                return combine(lambda n: self.pick(n, 1), size)
            return size if self.chance(0.7) else 1

        return self.tensor([shrink(size) for size in shape[self.random.randint(0, len(shape)) :]])

    def node(self, op_type, inputs, outputs=1, **attributes):
        """Gives the names of the outputs. An input is a value, a name or a number."""
        inputs = [self.constant(i) if isinstance(i, int | float) else i for i in inputs]
        names = [self.name() for _ in range(outputs)]
        inputs = [getattr(i, "name", i) for i in inputs]
        self._nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names

    def op(self, op_type, *inputs, shape, **attributes):
        value = Value(self.node(op_type, inputs, **attributes)[0], tuple(shape))
        if self.noisy(0.04):
            self.outputs.append(value)
        return value

    def map(self, op_type, *inputs, **attributes):
        """An elementwise operator. The operands of Add and Mul come in either order."""
        if op_type in ("Add", "Mul") and self.chance(0.5):
            inputs = inputs[::-1]
        shape = broadcast(*(i.shape for i in inputs if isinstance(i, Value)))
        return self.op(op_type, *inputs, shape=shape, **attributes)

    def axis(self, axis, rank):
        return self.pick(axis, axis - rank)

    def reduce(self, op_type, x, axes, keep=True):
        shape = [1 if i in axes else s for i, s in enumerate(x.shape) if keep or i not in axes]
        spelled = self.ints([self.axis(axis, x.rank) for axis in axes])
        return self.op(op_type, x, spelled, shape=shape, keepdims=int(keep))

    def transpose(self, x, perm):
        return self.op("Transpose", x, shape=[x.shape[axis] for axis in perm], perm=list(perm))

    def sizes(self, shape, *sources):
        """The shape as a tensor, computed from the shapes of `sources` where it is symbolic."""
        if is_fixed(*shape):
            return self.ints(list(shape))
        parts = [self._size_vector(size, sources) for size in shape]
        return self.node("Concat", parts, axis=0)[0]

    def _size_vector(self, size, sources):
        if is_fixed(size):
            return self.ints([size])
        for x in sources:
            if size in x.shape:
                whole = self.node("Shape", [x])[0]
                return self.node("Gather", [whole, self.ints([x.shape.index(size)])])[0]
            for end in range(2, x.rank + 1):
                for start in range(end - 1):
                    if math.prod(x.shape[start:end]) == size:
                        part = self.node("Shape", [x], start=start, end=end)
                        return self.node("ReduceProd", part)[0]
        return self.feed([np.array([n], np.int64) for n in size.runs], (1,))

    def reshape(self, x, shape, *sources):
        sizes = self.sizes(shape, x, *sources)
        return self.op("Reshape", x, sizes, shape=shape, allowzero=1)

    def subgraph(self, inputs, build):
        """Gives the graph, what `build` returned, and the inner values that came up as outputs."""
        outer = self._nodes, self.outputs, self._visible
        self._nodes, self.outputs, self._visible = [], [], list(self._visible)
        results = build()
        inner, nodes = self.outputs, self._nodes
        self._nodes, self.outputs, self._visible = outer

        def finish(extra=()):
            copies = [(value.name, self.name()) for value in [*results, *extra]]
            return helper.make_graph(
                nodes + [helper.make_node("Identity", [a], [b]) for a, b in copies],
                self.name(),
                inputs,
                [helper.make_empty_tensor_value_info(name) for _, name in copies],
            )

        return finish, results, inner

    def model(self):
        names = dict.fromkeys(value.name for value in self.outputs)
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        graph = helper.make_graph(self._nodes, "random", self._inputs, outputs, self._initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
