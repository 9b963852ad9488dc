"""ONNX files: damaged ones, typed fields and external data."""

import contextlib
import os

import numpy as np
import onnx
import pytest
import treadle
from harness import DRIVERS, Graph, assert_close, f16, f32, i32, i64, load, normal, run
from onnx import helper

VULKAN = DRIVERS[0]
WEIGHTS = normal(8, 200)


def small_model():
    g = Graph()
    return g.model(g.Softmax(g.MatMul(g.input(normal(3, 8)), WEIGHTS))), g.feeds


def save_external(folder, **options):
    folder.mkdir(exist_ok=True)
    onnx.save(small_model()[0], folder / "m.onnx", save_as_external_data=True, **options)
    return folder / "m.onnx"


def assert_same_as_inline(path):
    model, feeds = small_model()
    assert np.array_equal(run(path, feeds, VULKAN), run(model, feeds, VULKAN))


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(treadle.InputError, match=r"cannot read '.*absent\.onnx': No such file"):
        treadle.load(tmp_path / "absent.onnx")
    with pytest.raises(treadle.InputError, match="Is a directory"):
        treadle.load(tmp_path)


def test_every_truncation_is_refused(tmp_path):
    whole = small_model()[0].SerializeToString()
    for length in (*range(200), *range(200, len(whole), 97), *range(len(whole) - 60, len(whole))):
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        with pytest.raises(treadle.InputError, match="is not an ONNX model, or is truncated"):
            treadle.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "content", [b"version https://git-lfs.github.com/spec/v1\n", b"PK\3\4" + bytes(99), b"{}"]
)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(treadle.InputError, match="is not an ONNX model"):
        treadle.load(tmp_path / "m.onnx")


def test_a_damaged_byte_never_breaks_an_invariant(tmp_path):
    g = Graph()
    image = g.MaxPool(
        g.Conv(g.input(normal(1, 1, 6, 6), ("n", 1, 6, 6)), normal(2, 1, 2, 2), pads=[1, 0, 1, 0]),
        kernel_shape=[2, 2],
    )
    rows = g.Slice(g.Reshape(image, i64([-1, 4])), i64([1]), i64([9]))
    whole = g.model(g.ArgMax(g.Concat(g.Pad(rows, i64([0, 1, 0, 1])), rows, axis=1))).SerializeToString()
    loaded = 0
    for position in range(len(whole)):
        for change in (1, 2, 0x10):
            damaged = bytearray(whole)
            damaged[position] ^= change
            (tmp_path / "m.onnx").write_bytes(damaged)
            with contextlib.suppress(treadle.InputError, treadle.UnsupportedError, treadle.OutOfMemoryError):
                loaded += bool(treadle.load(tmp_path / "m.onnx", "vulkan").inputs)
    assert loaded > 0


@pytest.mark.parametrize("dtype", [f32, f16, i32, i64, bool])
def test_initializers_in_typed_fields(dtype):
    g = Graph()
    values = np.array([[0, 1, -2], [3, 0, 5]]).astype(dtype)
    g.initializers.append(
        helper.make_tensor("typed", helper.np_dtype_to_tensor_dtype(values.dtype), [2, 3], values)
    )
    (got,) = run(g.model(g.Concat("typed", g.input(values), axis=0)), g.feeds, VULKAN)
    assert_close(got, np.concatenate([values, values]))


def test_an_initializer_that_is_also_listed_as_an_input():
    model, feeds = small_model()
    model.graph.input.append(helper.make_tensor_value_info("c0", onnx.TensorProto.FLOAT, WEIGHTS.shape))
    assert [info.name for info in load(model, VULKAN).inputs] == list(feeds)


@pytest.mark.parametrize("options", [{"location": "weights.bin"}, {"all_tensors_to_one_file": False}])
def test_external_data(tmp_path, monkeypatch, options):
    assert_same_as_inline(save_external(tmp_path / "a földer", **options))
    monkeypatch.chdir(tmp_path / "a földer")
    assert_same_as_inline("m.onnx")
    assert_same_as_inline("../a földer/./m.onnx")


def test_external_data_in_a_hub_cache(tmp_path):
    save_external(tmp_path / "blobs", location="m.data")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(
            (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / name[::-1])
        )
    assert_same_as_inline(tmp_path / "snapshot/m.onnx")


def test_missing_and_truncated_external_data(tmp_path):
    path = save_external(tmp_path, location="m.data")
    (tmp_path / "m.data").write_bytes(bytes(100))
    with pytest.raises(treadle.InputError, match=r"'m\.data' is truncated"):
        treadle.load(path)
    (tmp_path / "m.data").unlink()
    with pytest.raises(treadle.InputError, match=r"cannot read '.*m\.data'"):
        treadle.load(path)


@pytest.mark.parametrize("location", ["../outside.data", "{outside}", "link.data"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    path = save_external(tmp_path / "model", location="m.data")
    outside = (tmp_path / "model/m.data").rename(tmp_path / "outside.data")
    (tmp_path / "model/link.data").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(outside=outside)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(treadle.InputError, match="outside the model's folder"):
        treadle.load(path)


def test_mapped_data_that_changes_is_never_read(tmp_path):
    g = Graph()
    graph = g.model(g.Add(g.input(normal(8, 200), ("n", 200)), WEIGHTS))
    onnx.save(graph, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    os.truncate(tmp_path / "m.data", 2**31)
    spoilt = load(tmp_path / "m.onnx", VULKAN)
    broadcasts = {"x0": normal(1, 200)}  # It needs a new plan, and so the weights again.
    (tmp_path / "m.data").write_bytes(b"short")
    assert_close(*spoilt.run(g.feeds).values(), 2 * WEIGHTS)
    with pytest.raises(treadle.InputError, match=r"m\.data' has changed since the model was loaded"):
        spoilt.run(broadcasts)
    (tmp_path / "m.data").write_bytes(WEIGHTS.tobytes())
    os.truncate(tmp_path / "m.data", 2**31)
    kept = load(tmp_path / "m.onnx", VULKAN)
    (tmp_path / "m.data").unlink()
    assert_close(*kept.run(broadcasts).values(), normal(1, 200) + WEIGHTS)


@pytest.mark.conformance
def test_weights_past_two_gibibytes(tmp_path):
    """Five tables of 512 MiB, in a sparse file, of which only the last rows are not zero."""
    g, rows, width = Graph(), 2**19, 256
    with (tmp_path / "m.data").open("wb") as file:
        for i in range(5):
            file.seek((i * rows + rows - 1) * width * 4)
            file.write(normal(width, seed=i).tobytes())
            table = onnx.TensorProto(name=f"t{i}", data_type=1, dims=[rows, width], data_location=1)
            table.external_data.add(key="location", value="m.data")
            table.external_data.add(key="offset", value=str(i * rows * width * 4))
            g.initializers.append(table)
    index = g.input([rows - 1])
    onnx.save(g.model(g.Sum(*(g.Gather(f"t{i}", index) for i in range(5)))), tmp_path / "m.onnx")
    want = sum(normal(width, seed=i) for i in range(5))
    assert_close(*run(tmp_path / "m.onnx", g.feeds, VULKAN), want[None], steps=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "(float[2] x) => (y) { y = Add(x, z) z = Neg(y) }",
            "Add 'y': 'z' is used before anything defines it",
        ),
        ("(float[4000000000] x) => (y) { y = Neg(x) }", "input 'x': an axis of 4000000000 elements"),
        ("() => (y) <int64[1] s = {9000000000}> { y = ConstantOfShape(s) }", "ConstantOfShape 'y': an axis"),
        (
            "() => (y) <float[9] w = {1, 2}> { y = Neg(w) }",
            "Neg 'y': initializer 'w'.* needs 36 bytes, but has 8",
        ),
        (
            "(float[1, 1, 4] x) => (y) { y = MaxPool<kernel_shape = [-9223372036854775807]>(x) }",
            "MaxPool 'y': the attribute 'kernel_shape' is out of range",
        ),
        (
            "(float[1, 1, 4] x) => (y) { y = MaxPool<kernel_shape = [2], strides = [0]>(x) }",
            "MaxPool 'y': strides must be positive",
        ),
        (
            "(float[1, 2, 4] x, float[2, 1, 2] w, float[1, 1] b) => (y) { y = ConvTranspose(x, w, b) }",
            "ConvTranspose 'y': expected a tensor of rank 1",
        ),
        (
            "(float[n] x) => (y, i) <int64[1] k = {9223372036854775807}> { y, i = TopK(x, k) }",
            "TopK 'y': k = .* is out of range",
        ),
        (
            "(float[1, 2, 12] x, float[1, 1, 4, 4] past, int32[3] ends, int32 all) => (y) { y = "
            "com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>"
            '(x, "", "", past, past, ends, all) }',
            "GroupQueryAttention 'y': the sizes of new lines and their positions do not match",
        ),
    ],
)
def test_absurd_graphs_name_the_node(text, message):
    with pytest.raises((treadle.InputError, treadle.UnsupportedError), match=message):
        load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {text}'), VULKAN)
