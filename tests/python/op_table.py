"""The rows of the op harness. An `In` is a model input; any other array is a constant."""

from dataclasses import dataclass

import numpy as np
from harness import bf16, f16, f32, i32, i64, integers, normal, onnxruntime_cpu, reference
from onnx import TensorProto, numpy_helper


@dataclass
class In:
    array: np.ndarray


class Case:
    def __init__(self, op, *inputs, opset=20, outputs=1, oracle=reference, steps=1, **attributes):
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.opset, self.outputs, self.oracle, self.steps = opset, outputs, oracle, steps

    def __str__(self):
        arrays = [x.array for x in self.inputs if isinstance(x, In)]
        return "-".join([self.op, *(f"{a.dtype}{'x'.join(map(str, ('', *a.shape)))}" for a in arrays)])


def floats(*shape, dtype=f32, seed=0):
    return In(normal(*shape, dtype=dtype, seed=seed))


def positive(*shape, dtype=f32):
    return In(np.abs(normal(*shape, dtype=dtype)) + dtype(0.1))


def ints(*shape, dtype=i64, seed=0):
    limit = 2**45 if dtype == i64 else 2**20
    return In(integers(-limit, limit, *shape, dtype=dtype, seed=seed))


def bools(*shape, seed=0):
    return In(integers(0, 2, *shape, dtype=bool, seed=seed))


def indices(length, *shape, dtype=i64):
    return In(integers(-length, length, *shape, dtype=dtype))


def vector(*values):
    return np.array(values, i64)


def of_every_dtype(*shape):
    return [
        *(floats(*shape, dtype=dtype) for dtype in (f32, f16, bf16)),
        ints(*shape, dtype=i32),
        ints(*shape),
        bools(*shape),
    ]


def numpy_oracle(function):
    return lambda model, feeds: [function(*feeds.values())]


def elementwise():
    for dtype, shape in ((f32, (3, 37)), (f16, (5, 16))):
        for op in ("Abs", "Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish"):
            yield Case(op, floats(*shape, dtype=dtype))
        for op in ("LeakyRelu", "Neg", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Tanh"):
            yield Case(op, floats(*shape, dtype=dtype))
        for op in ("Log", "Reciprocal", "Sqrt"):
            yield Case(op, positive(*shape, dtype=dtype))
        for op in ("Add", "Div", "Max", "Mean", "Min", "Mul", "PRelu", "Sub", "Sum"):
            yield Case(op, floats(2, *shape, dtype=dtype), floats(shape[0], 1, dtype=dtype))
        yield Case("Gelu", floats(*shape, dtype=dtype), approximate="tanh")
        yield Case("Pow", positive(*shape, dtype=dtype), floats(shape[1], dtype=dtype))
        yield Case("Pow", floats(*shape, dtype=dtype), In(integers(-2, 5, shape[1], dtype=dtype)))
        yield Case("Pow", floats(*shape, dtype=dtype), dtype(3))
        yield Case("Clip", floats(*shape, dtype=dtype), dtype(-0.5), In(np.array(0.25, dtype)))
    for dtype in (i32, i64):
        for op in ("Add", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Max", "Min", "Mul", "Sub"):
            yield Case(op, ints(3, 21, dtype=dtype), ints(21, dtype=dtype))
        for op in ("Abs", "BitwiseNot", "Neg", "Sign"):
            yield Case(op, ints(43, dtype=dtype))
        divisors = In(integers(-900, 900, 21, dtype=dtype) | 1)
        yield Case("Div", ints(3, 21, dtype=dtype), divisors, oracle=onnxruntime_cpu)
        yield Case("Mod", ints(3, 21, dtype=dtype), divisors)
        yield Case("Mod", ints(3, 21, dtype=dtype), divisors, fmod=1)
        yield Case("Pow", In(integers(-7, 8, 30, dtype=dtype)), In(integers(0, 9, 30, dtype=dtype, seed=1)))
    for dtype in (f32, f16, i32, i64):
        for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
            yield Case(op, In(integers(-2, 3, 3, 7, dtype=dtype)), In(integers(-2, 3, 7, dtype=dtype)))
    yield Case("Less", ints(50), ints(50, seed=1))
    for op in ("And", "Equal", "Or", "Xor"):
        yield Case(op, bools(5, 1, 3), bools(7, 1))
    yield Case("Not", bools(13))
    special = In(np.array([0, 1, np.nan, np.inf, -np.inf, -2], f32))
    yield from (Case("IsNaN", special), Case("IsInf", special), Case("IsInf", special, detect_negative=0))
    yield Case("Clip", floats(9), opset=10, min=-0.3, max=0.2)
    yield Case("Clip", floats(9), "", f32(0.2))
    yield Case("Dropout", floats(9), outputs=2)
    yield Case("Identity", floats(9))
    yield Case("Add", floats(), floats(seed=1))
    yield Case("CastLike", ints(9, dtype=i32), ints(1))
    for x, y in zip(of_every_dtype(3, 5), of_every_dtype(5), strict=True):
        yield Case("Where", bools(3, 1), x, y)
    sources = [
        floats(39, dtype=bf16),
        In(normal(39) * 40),
        floats(39, dtype=f16),
        ints(39, dtype=i32),
        In(ints(39).array << 17),
        bools(39),
    ]
    targets = {
        TensorProto.FLOAT: f32,
        TensorProto.FLOAT16: f16,
        TensorProto.INT32: i32,
        TensorProto.INT64: i64,
    }
    for x in sources:
        for to, dtype in (*targets.items(), (TensorProto.BOOL, bool), (TensorProto.BFLOAT16, bf16)):
            yield Case(
                "Cast",
                x,
                to=to,
                oracle=numpy_oracle(np.errstate(over="ignore")(lambda a, d=dtype: a.astype(d))),
            )
    yield Case("Cast", In(normal(39) * f32(1e15)), to=TensorProto.INT64)


def movement():
    for x in of_every_dtype(3, 8, 6):
        yield Case("Transpose", x, perm=[2, 0, 1])
        yield Case("Slice", x, vector(1, -2), vector(99, -99), vector(1, 2), vector(3, -2))
        yield Case("Concat", x, x.array[:, :5], x, axis=1)
        yield Case("Pad", x, vector(1, 0, 2, 0, 3, 1))
        yield Case("Gather", x, indices(8, 2, 5), axis=1)
        yield Case("ScatterND", x, In(vector(2, 7, 0, -3).reshape(2, 2)), In(x.array[0, :2]))
    yield Case("Transpose", floats(64, 96))
    yield Case("Transpose", floats(2, 40, 32, dtype=f16), perm=[0, 2, 1])
    yield Case("Transpose", floats(2, 5, 3, 8), perm=[0, 2, 1, 3])
    yield Case("Reshape", floats(4, 3, 5), vector(0, -1))
    yield Case("Reshape", floats(4, 6), vector(2, -1, 3))
    yield Case("Flatten", floats(2, 3, 4), axis=-1)
    yield Case("Flatten", floats(2, 3, 4), axis=3)
    yield Case("Squeeze", floats(2, 1, 4, 1))
    yield Case("Squeeze", floats(2, 1, 4, 1), opset=11, axes=[-1])
    yield Case("Unsqueeze", floats(2, 4), vector(-1, 1))
    yield Case("Expand", floats(3, 1), vector(2, 1, 6))
    yield Case("Tile", floats(2, 3), vector(3, 4))
    yield Case("Slice", floats(9, 8), opset=9, starts=[2], ends=[-1])
    yield Case("Slice", floats(9, 8), vector(5), vector(2))
    yield Case("Split", floats(3, 10), outputs=3, axis=1, num_outputs=3)
    yield Case("Split", floats(7, 4), vector(2, 5), outputs=2)
    yield Case("Concat", floats(3, 8), floats(3, 3), floats(3, 0), floats(3, 5), axis=-1)
    yield Case("Pad", floats(4, 5), vector(1, -2, -1, 3), oracle=onnxruntime_cpu)
    for mode in ("edge", "reflect", "wrap"):
        yield Case("Pad", floats(4, 5), vector(2, 3, 1, 4), mode=mode)
    yield Case("Pad", floats(4, 5), vector(2, 1), In(np.array(1.5, f32)), vector(-1))
    yield Case("Pad", floats(4, 5), opset=10, pads=[0, 1, 2, 0], value=2.0)
    yield Case("Trilu", floats(2, 5, 8), np.array(1))
    yield Case("Trilu", floats(5, 8), np.array(-1), upper=0)
    yield Case("Gather", floats(10, 16), indices(10, 7, dtype=i32))
    yield Case("Gather", floats(4, 6), np.array(-2), axis=1)
    yield Case("Gather", floats(4, 6), vector(3, 0, -1), axis=1)
    yield Case("GatherElements", floats(4, 6), indices(6, 4, 9), axis=1)
    yield Case("GatherND", floats(4, 5, 3), indices(4, 2, 3, 2))
    yield Case("GatherND", floats(2, 5, 3), indices(5, 2, 4, 1), batch_dims=1)
    distinct = In(np.argsort(normal(4, 6), axis=1)[:, :3] - 6)
    yield Case("ScatterElements", floats(4, 6), distinct, floats(4, 3), axis=1)
    yield Case(
        "Scatter",
        floats(4, 6),
        In(distinct.array + 6),
        floats(4, 3),
        opset=10,
        axis=1,
        oracle=onnxruntime_cpu,
    )
    for reduction, dtype in [("add", f32), ("add", i64), ("min", f32), ("max", i32)]:
        target, updates = (In(integers(-99, 99, n, 3).astype(dtype)) for n in (7, 1501))
        yield Case("ScatterElements", target, indices(7, 1501, 3), updates, reduction=reduction)
    yield Case("Shape", floats(2, 3, 4), start=-2)
    yield Case("Size", floats(2, 3, 4))
    yield Case("Range", np.array(9), np.array(-4), np.array(-3))
    yield Case("Range", np.array(0), np.array(5000), np.array(1))
    yield Case("Range", f32(0.5), f32(3), f32(0.25))
    yield Case("ConstantOfShape", vector(2, 3), value=numpy_helper.from_array(np.array([7], i32)))
    yield Case("Constant", value_floats=[1.0, 2.5])
    yield Case("Constant", value_ints=[1, 2**40])


def products():
    for dtype in (f32, f16, bf16):

        def x(*shape, dtype=dtype):
            return floats(*shape, dtype=dtype)

        def w(*shape, dtype=dtype):
            return normal(*shape, dtype=dtype, seed=1)

        yield Case("MatMul", x(70, 96), w(96, 136))
        yield Case("MatMul", x(37, 53), x(53, 29))
        yield Case("MatMul", x(2, 3, 17, 24), x(3, 24, 40))
        yield Case("MatMul", x(5, 16), x(2, 1, 16, 9))
        yield Case("MatMul", x(8, 4096), w(4096, 16))
        yield Case("MatMul", x(1, 300), w(300, 48))
        yield Case("MatMul", x(33), x(2, 33, 5))
        yield Case("MatMul", x(6, 33), x(33))
        yield Case("Gemm", x(24, 40), x(56, 24), x(56), transA=1, transB=1, alpha=0.5, beta=2.0)
        yield Case("Gemm", x(1, 64), w(10, 64), w(10), transB=1)
        yield Case("Conv", x(2, 3, 13, 11), w(10, 3, 5, 3), w(10), strides=[2, 1], pads=[2, 1, 2, 1])
        yield Case("Conv", x(1, 32, 9, 9), w(40, 32, 3, 3), pads=[1, 1, 1, 1])
        yield Case("Conv", x(2, 16, 7, 7), w(24, 16, 1, 1), strides=[2, 2])
        yield Case("Conv", x(1, 12, 8, 8), x(18, 4, 3, 3), x(18), group=3, dilations=[2, 1])
        yield Case("Conv", x(2, 16, 9, 9), w(16, 1, 3, 3), w(16), group=16, pads=[1, 1, 1, 1], strides=[2, 2])
        yield Case("Conv", x(9, 64, 28, 28), w(64, 1, 7, 7), group=64, pads=[3] * 4, oracle=onnxruntime_cpu)
        yield Case("Conv", x(1, 5, 8, 8), w(10, 1, 5, 5), group=5, auto_pad="SAME_UPPER")
    yield Case("MatMul", ints(5, 7, dtype=i32), In(integers(-9, 9, 7, 6, dtype=i32)))
    yield Case("MatMul", ints(5, 7), In(integers(-9, 9, 7, 6)))
    yield Case(
        "Conv", floats(2, 6, 20), normal(8, 6, 4), auto_pad="SAME_LOWER", strides=[3], oracle=onnxruntime_cpu
    )
    yield Case("Conv", floats(1, 2, 5, 6, 4), normal(4, 2, 2, 3, 2), pads=[1, 0, 1, 0, 1, 0])


def pooling_and_norms():
    for dtype in (f32, f16):
        image = floats(2, 8, 10, 9, dtype=dtype)
        scale, bias = normal(8, dtype=dtype), normal(8, dtype=dtype, seed=1)
        for op in ("MaxPool", "AveragePool"):
            yield Case(
                op, image, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], oracle=onnxruntime_cpu
            )
            yield Case(op, image, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, oracle=onnxruntime_cpu)
            yield Case(f"Global{op}", image, oracle=onnxruntime_cpu)
        yield Case("BatchNormalization", image, scale, bias, scale / 2, np.abs(bias), oracle=onnxruntime_cpu)
        yield Case("InstanceNormalization", image, scale, bias)
        for width in (8, 37, 768, 5000):
            rows = floats(5, width, dtype=dtype)
            yield Case("Softmax", rows)
            yield Case(
                "LayerNormalization", rows, normal(width, dtype=dtype), normal(width, dtype=dtype, seed=1)
            )
        yield Case("Softmax", image, axis=1)
        yield Case("LogSoftmax", image, axis=2)
        yield Case(
            "RMSNormalization",
            floats(3, 64, dtype=dtype),
            normal(64, dtype=dtype),
            opset=23,
            oracle=onnxruntime_cpu,
        )
    yield Case("MaxPool", floats(6, 48, 70, 70), kernel_shape=[3, 3], pads=[1] * 4, oracle=onnxruntime_cpu)
    image = floats(1, 3, 11, 11)
    for op in ("MaxPool", "AveragePool"):
        yield Case(
            op, image, kernel_shape=[3, 3], dilations=[2, 2], pads=[2, 0, 1, 1], oracle=onnxruntime_cpu
        )
        yield Case(
            op, image, kernel_shape=[4, 4], strides=[3, 3], auto_pad="SAME_UPPER", oracle=onnxruntime_cpu
        )
        yield Case(op, floats(2, 3, 17), kernel_shape=[5], strides=[2], oracle=onnxruntime_cpu)
    yield Case("AveragePool", image, kernel_shape=[4, 4], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1,
               count_include_pad=1, oracle=onnxruntime_cpu)  # fmt: skip
    yield Case("Softmax", floats(2, 3, 4), opset=11, oracle=onnxruntime_cpu)
    yield Case("Softmax", floats(2, 150000))
    yield Case("LayerNormalization", floats(2, 3, 4, 5), normal(4, 5), axis=2, outputs=3)
    for dtype in (i32, i64):
        for op in ("ReduceMax", "ReduceMin", "ReduceSum", "ReduceL1"):
            yield Case(op, ints(6, 70, dtype=dtype), vector(1))
        yield Case("ArgMax", ints(6, 70, dtype=dtype), axis=1)
        yield Case("ReduceMean", In(integers(0, 99, 6, 7, dtype=dtype)), vector(0))
    yield Case("ReduceMax", bools(9, 3), vector(1))
    yield Case("ReduceMin", bools(9, 3), vector(1))


def attention():
    def case(*inputs, **attributes):
        return Case("Attention", *inputs, opset=23, steps=2, **attributes)

    for dtype in (f32, f16, bf16):

        def qkv(heads, queries, keys, width, shared=1, dtype=dtype):
            shapes = ((2, heads, queries, width), *[(2, heads // shared, keys, width)] * 2)
            return [floats(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]

        yield case(*qkv(2, 70, 150, 64))
        yield case(*qkv(4, 200, 200, 128, shared=2), is_causal=1)
        yield case(*qkv(1, 40, 70, 200))
        yield case(*qkv(2, 37, 21, 20), In(normal(37, 21) < 1), scale=0.3, softcap=2.0)
        yield case(*qkv(2, 9, 9, 32), In(normal(9, 9) < -0.5), is_causal=1)  # Some queries see no key.
        yield case(*qkv(2, 9, 90, 80), floats(2, 1, 9, 90, dtype=dtype))
        yield case(
            *(floats(3, 33, 32, dtype=dtype, seed=seed) for seed in range(3)),
            q_num_heads=2,
            kv_num_heads=2,
            is_causal=1,
        )
    shapes = ((1, 2, 3, 32), *[(1, 2, 9, 32)] * 2)
    window = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    yield Case("Attention", *window, opset=25, steps=2, left_window_size=1, right_window_size=2)
    yield Case("Softmax", floats(5, 40, dtype=bf16))
    yield Case("Gelu", floats(5, 41, dtype=bf16))


CASES = [*attention(), *elementwise(), *movement(), *products(), *pooling_and_norms()]
