"""Seeded random graphs: fused, against unfused, against NumPy in float64."""

import numpy as np
import pytest
from harness import TARGETS, Graph, Target, assert_close, f32, load, normal
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

EXTENTS = [1, 2, 3, 4, 5, 8, 12, 16, 24]
MOST_ELEMENTS = 20000


class RandomGraph:
    """Each step adds ONNX nodes, and computes the same thing in NumPy."""

    def __init__(self, seed, dynamic):
        self.random = np.random.default_rng(seed)
        self.dynamic = dynamic
        self.g = Graph()
        self.values = [
            self.leaf([self.pick(EXTENTS) for _ in range(self.pick([1, 2, 3, 4, 4]))], is_input=True)
        ]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.values) < 14:
            name, x = self.values[-1] if self.random.random() < 0.7 else self.pick(self.values)
            result = self.pick(steps)(name, x, int(self.random.integers(x.ndim)))
            if result and result[1].size <= MOST_ELEMENTS and result[1].ndim <= 5:
                self.values.append(result)
        self.outputs = dict([self.pick(self.values[1:]), self.values[-1]])

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def leaf(self, shape, is_input=None):
        array = normal(*shape, seed=int(self.random.integers(1000)))
        if not (is_input or (is_input is None and self.random.random() < 0.5)):
            return array, array.astype(np.float64)
        named = [f"size{n}" if self.dynamic and n in (3, 12, 16) else n for n in shape]
        return self.g.input(array, named), array.astype(np.float64)

    def partner(self, shape):
        """An earlier value of this shape, or a new one that broadcasts to it."""
        same = [value for value in self.values if value[1].shape == shape]
        return (
            self.pick(same)
            if same and self.random.random() < 0.6
            else self.leaf([self.pick([n, n, 1]) for n in shape])
        )

    def step_unary(self, name, x, axis):
        op, function = self.pick(
            [("Tanh", np.tanh), ("Neg", np.negative), ("Relu", lambda v: np.maximum(v, 0))]
        )
        return getattr(self.g, op)(name), function(x)

    def step_binary(self, name, x, axis):
        other, y = self.partner(x.shape)
        op, function = self.pick([("Add", np.add), ("Max", np.maximum), ("Add", np.add)])
        return getattr(self.g, op)(other, name), function(y, x)

    def step_gate(self, name, x, axis):
        return self.g.Mul(name, self.g.Sigmoid(self.g.ReduceMean(name, np.array([axis])))), x / (
            1 + np.exp(-x.mean(axis, keepdims=True))
        )

    def step_transpose(self, name, x, axis):
        order = self.random.permutation(x.ndim).tolist()
        return self.g.Transpose(name, perm=order), x.transpose(order)

    def step_reshape(self, name, x, axis):
        parts = self.pick([n for n in EXTENTS if x.shape[axis] % n == 0])
        shape = self.pick(
            [(*x.shape[:axis], -1), (*x.shape[:axis], parts, -1, *x.shape[axis + 1 :]), (-1, x.shape[-1])]
        )
        return self.g.Reshape(name, np.array(shape)), x.reshape(shape)

    def step_slice(self, name, x, axis):
        start, step = int(self.random.integers(x.shape[axis])), self.pick([1, 1, 2, -1])
        bounds = (np.array([n]) for n in (start, 10**12 * step, axis, step))
        return self.g.Slice(name, *bounds), x[(slice(None),) * axis + (slice(start, None, step),)]

    def step_concat(self, name, x, axis):
        other, y = self.pick([value for value in self.values if value[1].shape == x.shape])
        return self.g.Concat(name, self.g.Neg(other), axis=axis), np.concatenate([x, -y], axis)

    def step_pad(self, name, x, axis):
        pads = self.random.integers(0, 3, (2, x.ndim))
        fill = self.pick([0, 0.5])
        return self.g.Pad(name, pads.ravel(), f32(fill)), np.pad(x, pads.T, constant_values=fill)

    def step_gather(self, name, x, axis):
        index = self.random.integers(-x.shape[axis], x.shape[axis], self.pick(EXTENTS))
        return self.g.Gather(name, self.pick([index, self.g.input(index)]), axis=axis), x.take(index, axis)

    def step_reduce(self, name, x, axis):
        axes = tuple({axis, int(self.random.integers(x.ndim))})
        keep = len(axes) == x.ndim or self.pick([False, True])
        op, function = self.pick([("ReduceMean", np.mean), ("ReduceMax", np.max)])
        return getattr(self.g, op)(name, np.array(axes), keepdims=int(keep)), function(x, axes, keepdims=keep)

    def step_softmax(self, name, x, axis):
        weights = np.exp(x - x.max(axis, keepdims=True))
        return self.g.Softmax(name, axis=axis), weights / weights.sum(axis, keepdims=True)

    def step_matmul(self, name, x, axis):
        other, y = self.leaf([*self.pick([(), x.shape[:-2]]), x.shape[-1], self.pick(EXTENTS)])
        scale = f32(x.shape[-1] ** -0.5)
        return self.g.Mul(self.g.MatMul(name, other), scale), x @ y * scale

    def step_attention(self, name, x, axis):
        if x.ndim < 2 or x.shape[-2] > 100:
            return None
        g, scale = self.g, f32(0.1 / x.shape[-1])
        keys = g.Transpose(name, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
        bias, b = self.partner((*x.shape[:-1], x.shape[-2]))
        weights = np.exp(x @ x.swapaxes(-1, -2) * scale + b)
        attended = g.MatMul(g.Softmax(g.Add(g.MatMul(g.Mul(name, scale), keys), bias)), name)
        return attended, weights / weights.sum(-1, keepdims=True) @ x

    def step_conv(self, name, x, axis):
        if x.ndim != 4 or x.shape[1] > 32:
            return None
        groups, stride = (
            self.pick([n for n in (1, 1, 2, x.shape[1]) if x.shape[1] % n == 0]),
            self.pick([1, 2]),
        )
        weights = normal(groups * self.pick([1, 4, 8]), x.shape[1] // groups, 3, 3) / f32(
            3 * (x.shape[1] // groups) ** 0.5
        )
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
        grouped = windows.reshape(x.shape[0], groups, -1, *windows.shape[2:])
        y = np.einsum("ngchwij,gocij->ngohw", grouped, weights.reshape(groups, -1, *weights.shape[1:]))
        conv = self.g.Conv(name, weights, group=groups, pads=[1] * 4, strides=[stride] * 2)
        return conv, y.reshape(x.shape[0], -1, *y.shape[3:])


def check_random_graph(seed, dynamic, target):
    graph = RandomGraph(seed, dynamic)
    model = graph.g.model(*graph.outputs)
    fused = load(model, target).run(graph.g.feeds)
    unfused = load(model, Target(target.driver, (*target.disable, "fusion"))).run(graph.g.feeds)
    # An output may be a sum that cancels, so its error is measured at the scale of the values before it.
    scale = np.mean([np.abs(x).mean() for _, x in graph.values])
    for name, want in graph.outputs.items():
        for pair in ((fused[name], want), (unfused[name], want), (fused[name], unfused[name])):
            assert_close(*pair, steps=len(graph.values), scale=scale)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@settings(
    max_examples=3, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(seed=st.integers(0, 2**32), dynamic=st.booleans())
def test_random_graph(seed, dynamic, target):
    check_random_graph(seed, dynamic, target)


@pytest.mark.conformance
@pytest.mark.parametrize("seed", range(1500))
def test_many_random_graphs(seed):
    check_random_graph(seed, seed % 2 == 1, TARGETS[seed % len(TARGETS)])
