"""The rows of the op harness for language models. ONNX Runtime is the reference for its own ops."""

import copy

import ml_dtypes
import numpy as np
from harness import bf16, f16, f32, i32, integers, normal, onnxruntime_cpu
from op_table import Case, In, floats


def with_presents(model, feeds):
    """ONNX Runtime reads a past only if it is asked for the present."""
    model = copy.deepcopy(model)
    model.graph.node[0].output.extend(["keys", "values"][len(model.graph.output) - 1 :])
    return onnxruntime_cpu(model, feeds)


def contributed(op, *inputs, steps=3, **attributes):
    oracle = with_presents if op == "GroupQueryAttention" else onnxruntime_cpu
    return Case(op, *inputs, oracle=oracle, steps=steps, domain="com.microsoft", **attributes)


def random_bytes(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def angles(pairs, dtype=f32, count=40):
    turns = 3 * normal(count, pairs)
    return np.cos(turns).astype(dtype), np.sin(turns).astype(dtype)


def few_rows():
    for rows, columns, depth, dtype in ((1, 37, 40, f16), (3, 10, 4104, f32), (4, 70, 896, bf16)):
        weights, bias = normal(columns, depth, dtype=dtype), normal(columns, dtype=dtype)
        yield Case("Gemm", floats(rows, depth, dtype=dtype), weights, bias, transB=1, steps=2)


def quantized():
    for rows, depth, block, bits, zeros, dtype in (
        (1, 256, 32, 4, None, f16),
        (2, 160, 32, 4, "packed", f32),
        (1, 72, 16, 4, "float", f32),
        (1, 128, 64, 2, None, f32),
        (20, 96, 32, 4, "packed", f16),
    ):
        blocks = -(-depth // block)
        points = {
            None: [],
            "packed": [random_bytes(19, -(-blocks * bits // 8))],
            "float": [8 + normal(19, blocks, seed=1)],
        }[zeros]
        weights = random_bytes(19, blocks, block * bits // 8), normal(19, blocks, dtype=dtype), *points
        yield contributed(
            "MatMulNBits",
            floats(rows, depth, dtype=dtype),
            *weights,
            K=depth,
            N=19,
            bits=bits,
            block_size=block,
        )
    weights = random_bytes(8, 2, 32), normal(8, 2), "", "", normal(8)
    yield contributed("MatMulNBits", floats(1, 64), *weights, K=64, N=8, bits=8, block_size=32, steps=8)

    picks = In(integers(-9, 9, 2, 3))
    yield contributed(
        "GatherBlockQuantized", random_bytes(9, 24), picks, normal(9, 3), random_bytes(9, 2), block_size=16
    )
    yield contributed(
        "GatherBlockQuantized", random_bytes(9, 32), picks, normal(9, 2, dtype=f16), block_size=16, bits=8
    )
    for dtype, low in ((ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)):
        codes, zeros = (integers(low, low + 16, 9, width).astype(dtype) for width in (37, 3))
        yield contributed(
            "GatherBlockQuantized", codes, picks, normal(9, 3), *([zeros] if low else []), block_size=16
        )


def norms_and_activations():
    x, skip, vectors = floats(2, 3, 40), floats(2, 3, 40, seed=1), [normal(40, seed=i) for i in range(3)]
    yield Case("SimplifiedLayerNormalization", x, vectors[0], oracle=onnxruntime_cpu, steps=2, epsilon=0.1)
    yield contributed("SkipLayerNormalization", x, skip, *vectors, epsilon=0.1)
    yield contributed("SkipSimplifiedLayerNormalization", x, skip, *vectors[:2], epsilon=0.1)
    yield contributed("BiasGelu", x, vectors[0])
    yield contributed("FastGelu", x, vectors[0])
    yield contributed("Gelu", x)
    yield contributed("QuickGelu", x, alpha=1.0)


def rotary():
    positions = In(integers(0, 40, 2, 5))
    yield contributed("RotaryEmbedding", floats(2, 5, 48), positions, *angles(8))
    yield contributed("RotaryEmbedding", floats(2, 3, 5, 16), In(np.array([7])), *angles(8), interleaved=1)
    yield Case(
        "RotaryEmbedding",
        floats(2, 5, 48, dtype=f16),
        *angles(4, f16),
        positions,
        opset=23,
        num_heads=3,
        rotary_embedding_dim=8,
    )


def attention():
    def grouped(count, lengths, room, width=16, dtype=f32, more=(), packed=False, **attributes):
        sizes = [8] if packed else [4, 2, 2]
        qkv = [floats(len(lengths), count, n * width, dtype=dtype, seed=i) for i, n in enumerate(sizes)]
        past = [floats(len(lengths), 2, room, width, dtype=dtype, seed=i) if room else "" for i in (3, 4)]
        totals = In(np.array(lengths, i32) - 1), np.array(max(lengths), i32)
        return contributed(
            "GroupQueryAttention",
            *qkv,
            *["", ""] * packed,
            *past,
            *totals,
            *more,
            num_heads=4,
            kv_num_heads=2,
            **attributes,
        )

    yield grouped(7, [7], 0, outputs=3, local_window_size=3)
    yield grouped(5, [12], 7, outputs=3, more=angles(8), do_rotary=1, packed=True)
    yield grouped(
        1,
        [9, 30],
        32,
        width=80,
        dtype=f16,
        more=angles(16, f16),
        do_rotary=1,
        rotary_interleaved=1,
        softcap=2.0,
    )
    yield grouped(1, [1500, 3], 1500, width=64, steps=6)

    qkv = [floats(2, 3, 32, seed=i) for i in range(3)]
    past = [floats(2, 2, 4, 16, seed=i) for i in (3, 4)]
    yield contributed(
        "MultiHeadAttention", *qkv, normal(96), "", "", *past, num_heads=2, unidirectional=1, outputs=3
    )
    padding = In(np.array([[1, 1, 0], [0, 1, 1]], i32))
    yield contributed("MultiHeadAttention", *qkv, "", padding, floats(1, 2, 3, 3), num_heads=2, scale=0.5)
    yield contributed("MultiHeadAttention", qkv[0], *past, "", In(np.array([2, 4], i32)), num_heads=2)

    # Many heads that share keys, and a row whose keys are all hidden.
    shared = [
        floats(70, heads, length, 8, seed=i) for i, (heads, length) in enumerate(((6, 1), (2, 9), (2, 9)))
    ]
    yield Case("Attention", *shared, In(normal(70, 1, 1, 9) > 0.8), opset=23, steps=2)


LANGUAGE_CASES = [*few_rows(), *quantized(), *norms_and_activations(), *rotary(), *attention()]
