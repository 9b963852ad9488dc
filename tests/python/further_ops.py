"""Rows of the op harness for what ONNX Runtime's optimisers write, and for ops with few node tests."""

import numpy as np
from harness import Graph, f32, i32, i64, integers, normal, onnxruntime_cpu, reference
from language_ops import contributed, random_bytes
from op_table import Case, In, floats, vector

u8, i8 = np.uint8, np.int8


def written_out(op, formula, *inputs, **attributes):
    """For an op that ONNX Runtime has only on CUDA."""
    constants = [None if isinstance(x, In) else x for x in inputs]

    def oracle(model, feeds):
        given = iter(feeds.values())
        return formula(*((next(given) if x is None else x).astype(np.float64) for x in constants))

    return Case(op, *inputs, oracle=oracle, steps=4, domain="com.microsoft", **attributes)


def standard(op, *inputs, **attributes):
    g = Graph()
    result = getattr(g, op)(*map(g.input, inputs), **attributes)
    return reference(g.model(result), g.feeds)[0]


def group_norm(x, scale, bias):
    groups = x.reshape(len(x), -1, 2, x.shape[-1] // 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape) * scale + bias
    return y / (1 + np.exp(-y))


def fused():
    x, weights, bias = floats(2, 5, 16), 0.3 * normal(16, 48), normal(48)
    yield contributed("Attention", x, weights, bias, In(i32([3, 5])), num_heads=2)
    yield contributed("Attention", x, weights, bias, In(i32([4, 5, 1, 0])), num_heads=2)
    yield contributed(
        "Attention", x, weights, bias, "", floats(2, 2, 2, 3, 8), num_heads=2, unidirectional=1, outputs=2
    )
    mask = In(i32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]]))
    yield contributed(
        "Attention", x, weights, bias, mask, "", floats(1, 2, 5, 5), num_heads=2, qkv_hidden_sizes=[8, 8, 32]
    )
    tokens = In(integers(0, 9, 2, 5, dtype=i32)), In(integers(0, 2, 2, 5, dtype=i32))
    tables = normal(9, 8), normal(7, 8), normal(2, 8), normal(8), normal(8, seed=1)
    lengths = In(i32([[1, 1, 1, 0, 0], [1] * 5]))
    yield contributed("EmbedLayerNormalization", *tokens, *tables, lengths, outputs=3)
    yield contributed(
        "FusedMatMul", floats(4, 2, 3), floats(2, 5, 4), transA=1, transBatchA=1, transB=1, alpha=0.5
    )
    image = floats(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4)
    yield contributed("FusedConv", *image, activation="Clip", activation_params=[-1.0, 2.0])
    yield contributed(
        "FusedGemm",
        floats(3, 4),
        normal(5, 4),
        normal(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.3,
    )

    yield written_out(
        "BiasAdd", lambda *given: [sum(given)], floats(2, 3, 8), normal(8), floats(2, 3, 8, seed=1)
    )
    yield written_out(
        "BiasSplitGelu",
        lambda x, b: [(x + b)[..., :4] * standard("Gelu", (x + b)[..., 4:])],
        floats(2, 3, 8),
        normal(8),
    )
    yield written_out(
        "GemmFastGelu", lambda x, w, b: [standard("Gelu", x @ w + b, approximate="tanh")], x, weights, bias
    )
    first = (0, 3, 1, 2)
    yield written_out(
        "NhwcConv",
        lambda x, w: [standard("Conv", x.transpose(first), w.transpose(first)).transpose(0, 2, 3, 1)],
        floats(1, 6, 5, 3),
        normal(4, 3, 2, 3),
    )
    norm = floats(2, 3, 5, 8), normal(8), normal(8, seed=1)
    yield written_out("GroupNorm", lambda *given: [group_norm(*given)], *norm, groups=2, activation=1)
    yield written_out(
        "SkipGroupNorm",
        lambda x, scale, bias, skip: [group_norm(x + skip[:, None, None], scale, bias)],
        *norm,
        floats(2, 8),
        groups=2,
        activation=1,
    )

    def unpacked(x):
        q, k, v = x.transpose(3, 0, 2, 1, 4)
        weights = standard("Softmax", q @ k.swapaxes(2, 3) / 2)
        return [(weights @ v).swapaxes(1, 2).reshape(2, 5, 8)]

    yield written_out("MultiHeadAttention", unpacked, floats(2, 5, 2, 3, 4), num_heads=2)


def quantized():
    def coded(*shape, scale=0.0313, seed=0):
        return In(integers(0, 256, *shape, dtype=u8, seed=seed)), f32(scale), u8(120)

    result = f32(0.0471), u8(100)
    # Seven bits, since ONNX Runtime saturates pairs of larger products on some CPUs.
    weights, scales = integers(-64, 64, 16, 48, dtype=i8), np.abs(normal(48)) / 200
    yield contributed("QLinearAdd", *coded(3, 5), *coded(5, scale=0.0217), *result)
    yield contributed("QLinearMul", *coded(3, 5), *coded(3, 5, seed=1), *result)
    yield contributed("QLinearLeakyRelu", *coded(3, 5), *result, alpha=0.3)
    yield contributed("QLinearSigmoid", *coded(3, 5), f32(1 / 256), u8(0))
    softmax = contributed("QLinearSoftmax", *coded(3, 5), f32(1 / 256), u8(0), axis=-1)
    softmax.attributes["opset"] = 13
    yield softmax
    yield contributed("QLinearGlobalAveragePool", *coded(2, 3, 5, 4), *result, channels_last=1)
    yield contributed("QLinearAveragePool", *coded(1, 2, 5, 4), *result, kernel_shape=[3, 3])
    yield contributed("QLinearConcat", *result, *coded(2, 3), *coded(2, 4, scale=0.05), axis=1)
    yield contributed("QLinearWhere", In(normal(3, 5) > 0), *coded(3, 5), *coded(3, 5, seed=1), *result)
    bias = integers(-999, 999, 48, dtype=i32)
    yield contributed("QGemm", *coded(3, 16), weights, scales, np.zeros(48, i8), bias, *result)
    codes = In(random_bytes(2, 5, 16))
    yield contributed("MatMulIntegerToFloat", codes, weights, f32(0.02), scales, u8(99), "", normal(48))
    yield contributed("DynamicQuantizeMatMul", floats(2, 5, 16), weights, scales, "", normal(48))
    yield contributed("QAttention", codes, weights, normal(48), f32(0.01), scales, "", u8(128), num_heads=2)
    yield contributed("QuantizeLinear", floats(3, 5), f32(0.001), np.int16(7))
    yield contributed("DequantizeLinear", *coded(3, 5))


def others():
    for length in (1, 37, 400):
        yield Case("DFT", floats(2, length, 2), steps=4)
    yield Case("TopK", floats(2, 2100), vector(2100), outputs=2)
    yield Case("DFT", floats(3, 70, 2, 2), i64(135), i64(1), inverse=1, onesided=1, steps=4)
    yield Case("STFT", floats(2, 500, 1), i64(50), normal(96), steps=4)
    yield Case("Det", floats(3, 5, 5), steps=4)
    yield Case("Det", floats(2, 20, 20), steps=20)
    image = floats(2, 3, 9, 11)
    regions = In(f32([[0, 1, 2, 13, 9], [1, 6, 0, 8, 30], [1, 40, 40, 50, 50]]))
    yield Case("MaxRoiPool", image, regions, pooled_shape=[2, 3], spatial_scale=0.7, oracle=onnxruntime_cpu)
    yield Case(
        "RoiAlign",
        image,
        In(regions.array[:, 1:]),
        In(vector(1, 0, 1)),
        output_height=2,
        output_width=3,
        spatial_scale=0.7,
        steps=3,
    )
    yield Case("Unique", In(integers(0, 2, 40, 5)), axis=0, sorted=0, outputs=4, oracle=onnxruntime_cpu)
    yield Case(
        "GRU",
        floats(3, 2, 4),
        normal(2, 15, 4),
        normal(2, 15, 5),
        hidden_size=5,
        direction="bidirectional",
        activations=["HardSigmoid", "Softsign", "Sigmoid", "ScaledTanh"],
        activation_alpha=[0.3, 0.9],
        activation_beta=[0.4, 0.7],
        oracle=onnxruntime_cpu,
        steps=8,
    )


FURTHER_CASES = [*fused(), *quantized(), *others()]
