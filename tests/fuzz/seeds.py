"""Writes the op harness's small models, and some with control flow, into the folder that it is given."""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

import file_layout
import numpy as np
import treadle
from further_ops import FURTHER_CASES
from harness import Graph, f32, i32, i64, normal
from language_ops import LANGUAGE_CASES
from op_table import CASES
from test_control import SEQUENCES, parsed
from test_ops import build_case


def without_rows():
    g = Graph(opset=29)
    image, heads, bytes_in = (
        g.input(normal(1, 2, 4, 4)),
        g.input(normal(1, 3, 4)),
        g.input(np.uint8([1, 2, 3])),
    )
    calls = [
        ("Resize", [image, "", f32([1, 1, 2, 1.5])], {"mode": "cubic", "antialias": 1}),
        ("Resize", [image, f32([0, 0, 1, 1]), "", i64([3, 5])], {"axes": [2, 3]}),
        ("GridSample", [image, normal(1, 2, 2, 2)], {"mode": "cubic"}),
        ("DeformConv", [image, normal(1, 2, 2, 2), normal(1, 8, 3, 3)], {"strides": [1, 1]}),
        ("ConvTranspose", [image, normal(2, 1, 2, 2)], {"strides": [2, 1], "output_padding": [1, 0]}),
        ("Col2Im", [heads, i64([2, 4]), i64([1, 3])], {"dilations": [1, 1]}),
        ("MaxUnpool", [image, np.zeros((1, 2, 4, 4), i64)], {"kernel_shape": [2, 2]}),
        ("RoiAlign", [image, normal(1, 4), i64([0])], {"sampling_ratio": 2}),
        ("DepthToSpace", [g.input(normal(1, 4, 1, 1))], {"blocksize": 2}),
        ("CenterCropPad", [heads, i64([1, 5, 2])], {}),
        ("LRN", [image], {"size": 3}),
        ("LSTM", [heads, normal(1, 4, 4), normal(1, 4, 1), normal(1, 8), i32([1, 1, 1])], {"clip": 1.0}),
        (
            "LinearAttention",
            [heads] * 3 + ["", heads, normal(1, 3, 1)],
            {"q_num_heads": 2, "kv_num_heads": 2},
        ),
        ("Einsum", [heads, heads], {"equation": "...ij,...kj->...ik"}),
        ("Pack", [bytes_in], {"radix": 3, "group_size": 5}),
        ("Unpack", [bytes_in, i64(8)], {"bits": 3}),
        ("TopK", [heads, i64([2])], {"axis": 1}),
        ("OneHot", [bytes_in, i64(4), f32([0, 1])], {"axis": 0}),
        ("CumSum", [heads, i64(1)], {"exclusive": 1, "reverse": 1}),
        ("ReverseSequence", [heads, i64([1, 1, 1])], {}),
        ("MelWeightMatrix", [i64(4), i64(16), i64(800), f32(0), f32(400)], {}),
        ("Multinomial", [g.input(normal(2, 3))], {"sample_size": 2}),
        ("DequantizeLinear", [bytes_in, f32([1, 2])], {"axis": 0, "block_size": 2}),
        ("NonMaxSuppression", [heads, g.input(normal(1, 2, 3)), i64([2]), f32([0.5]), f32([0])], {}),
        ("NonZero", [heads], {}),
        ("Compress", [heads, g.input([True, False])], {"axis": 1}),
        ("Reshape", [heads, g.input([3, 4])], {}),
        ("HannWindow", [i64(8)], {}),
        (
            "TfIdfVectorizer",
            [g.input([1, 2, 3])],
            {
                **{"pool_int64s": [1, 2, 3], "ngram_counts": [0, 1], "ngram_indexes": [0, 1], "mode": "TF"},
                **{"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1},
            },
        ),
    ]
    for op, inputs, attributes in calls:
        g.nodes, g.initializers = [], []
        yield g.model(getattr(g, op)(*inputs, **attributes))


def models():
    for case in (*CASES, *LANGUAGE_CASES, *FURTHER_CASES):
        for dynamic in (False, True):
            g, outputs = build_case(case, dynamic)
            yield g.model(*([outputs] if isinstance(outputs, str) else outputs))
    yield from without_rows()
    yield parsed(SEQUENCES)
    yield parsed("""g (float[3, 2] x, float[2] s) => (y, z) <bool c = {1}> {
        last, z = Scan(s, x) <num_scan_inputs = 1, body = b (v, row) => (w, r) { w = Add(v, row)
                                                                                r = local.Twice(w) }>
        y = If(c) <then_branch = t () => (r) { r = Neg(last) }, else_branch = e () => (r) { r = Abs(last) }>
    } <domain: "local", opset_import: ["": 20]> Twice (a) => (b) { b = Add(a, a) }""")


def parts_of(path):
    """As reader.cpp takes them. Kernels and listings, which it does not look into, are cut short."""
    manifest, blobs = file_layout.read(path.read_bytes())
    short = [
        b"text %d" % i if len(x) > 64 and x.isascii() and x[:1] != b"{" else x for i, x in enumerate(blobs)
    ]
    for program in manifest.get("programs", ()):
        del program["plans"][1:]
    return b"\xff\xfe".join([json.dumps(manifest | {"blobs": []}).encode(), *short])


kind, folder = sys.argv[1], Path(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory() as scratch:
    source, saved = Path(scratch, "model.onnx"), Path(scratch, "model.treadle")
    for number, model in enumerate(models()):
        if model.ByteSize() >= 8192:
            continue
        (source if kind == "treadle" else folder / f"{number}.onnx").write_bytes(model.SerializeToString())
        if kind == "treadle":
            with contextlib.suppress(treadle.UnsupportedError):
                treadle.compile(source, saved, targets=["sm_90"] if number % 8 == 0 else None)
                (folder / f"{number}.parts").write_bytes(parts_of(saved))
for stored in (Path(__file__).parents[1] / "files").glob("*.treadle") if kind == "treadle" else ():
    shutil.copy(stored, folder)
    (folder / f"{stored.stem}.parts").write_bytes(parts_of(stored))
