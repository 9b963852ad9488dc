"""The Python package: arrays as users hold them, dynamic sizes, and errors that name their cause."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import treadle
from harness import DRIVERS, Graph, assert_close, check, f32, i64, load, normal
from onnx import TensorProto, helper

VULKAN = DRIVERS[0]


@pytest.fixture(scope="module")
def adder():
    g = Graph()
    total = g.Add(g.input(normal(2, 3), ("rows", 3)), g.input(normal(2, 1), ("rows", 1)))
    return load(g.model(total, g.Shape(total)), VULKAN)


def test_signature(adder):
    assert [(x.name, x.dtype, x.shape) for x in adder.inputs] == [
        ("x0", f32, ("rows", 3)),
        ("x1", f32, ("rows", 1)),
    ]
    assert [(x.dtype, x.shape) for x in adder.outputs] == [(f32, ("rows", 3)), (i64, (2,))]
    assert adder.device.id in [device.id for device in treadle.devices()]
    assert "rows" in repr(adder.inputs[0])


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "held",
    [
        np.asfortranarray,
        unaligned,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
    ],
)
def test_any_layout_gives_the_same_result(adder, held):
    x, y = normal(5, 3), np.broadcast_to(f32(2), (5, 1))
    total, shape = adder.run({"x0": held(x), "x1": y}).values()
    assert np.array_equal(total, x + y)
    assert shape.tolist() == [5, 3]


def negated(declared, given):
    g = Graph()
    return next(iter(load(g.model(g.Neg(g.input(declared))), VULKAN).run({"x0": given}).values()))


@pytest.mark.parametrize(
    ("clean", "given"),
    [
        (i64([3, -(2**31)]), np.int32([3, -(2**31)])),
        (i64([3, 4]), np.array([3, 4], ">i2")),
        (i64([1, 0]), np.array([True, False])),
        (np.int32([3, -4]), i64([3, -4])),
        (f32([0.5, np.inf]), np.float16([0.5, np.inf])),
        (f32([1, 2]), np.frombuffer(f32([1, 2]).tobytes(), f32)),
        (f32([1, 2]), np.ma.array(f32([1, 2]))),
        (f32(2), np.array(2, f32)),
        (f32(2), f32(2)),
        (f32(2), 2),
    ],
    ids=repr,
)
def test_an_ordinary_value_is_as_good_as_a_clean_one(clean, given):
    np.testing.assert_array_equal(negated(clean, given), -clean, strict=True)


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        (np.int32([0, 0]), i64([1, 2**31]), "must be int32, not int64, and cannot hold 2147483648"),
        (np.int32([0]), [2**31], "out of bounds for int32"),
        (i64([0]), [1.5], "must be int64, not float64"),
        (np.float16([0]), f32([1]), "that would round it"),
        (np.float16([0]), [1e9], "overflow"),
        (f32([0, 0]), np.ma.array(f32([1, 2]), mask=[0, 1]), "masked"),
        (f32([0]), np.complex64([1j]), "not complex64"),
    ],
    ids=repr,
)
def test_what_would_lose_information_is_refused(declared, given, message):
    with pytest.raises(treadle.InputError, match=message):
        negated(declared, given)


def test_paths_with_spaces_and_accents(tmp_path):
    g = Graph()
    (folder := tmp_path / "mes modèles").mkdir()
    model = g.model(g.MatMul(g.input(normal(2, 3)), normal(3, 500)))
    onnx.save(model, folder / "à l'été.onnx", save_as_external_data=True, location="poids é")
    treadle.compile(folder / "à l'été.onnx", folder / "模型 1.treadle")
    for name in ("à l'été.onnx", "模型 1.treadle"):
        assert_close(*treadle.load(folder / name).run(g.feeds).values(), normal(2, 3) @ normal(3, 500))


def test_outputs_outlive_later_runs_and_the_model(driver):
    g = Graph()
    model = load(g.model(g.Neg(g.input(normal(9)))), driver)
    (first,) = model.run(g.feeds).values()
    model.run({"x0": np.zeros(9, f32)})
    del model
    gc.collect()
    assert first.flags.writeable
    assert np.array_equal(first, -g.feeds["x0"])


def test_threads_share_a_model(adder):
    def add(rows):
        return next(iter(adder.run({"x0": normal(rows, 3), "x1": normal(rows, 1)}).values()))

    with ThreadPoolExecutor(4) as pool:
        for rows, total in enumerate(pool.map(add, range(100))):
            assert np.array_equal(total, normal(rows, 3) + normal(rows, 1))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x0": normal(2, 3)}, "input 'x1' is missing; the model's inputs are 'x0', 'x1'"),
        ({"x0": normal(2, 3), "y": normal(2, 1)}, "no input 'y'; its inputs are 'x0', 'x1'"),
        ({"x0": normal(2, 4), "x1": normal(2, 1)}, "input 'x0' must have shape [rows, 3], not [2, 4]"),
        ({"x0": normal(3), "x1": normal(2, 1)}, "input 'x0' must have shape [rows, 3], not [3]"),
        ({"x0": normal(2, 3), "x1": normal(5, 1)}, "not [5, 1], since rows is already 2"),
        ({"x0": np.zeros((2, 3)), "x1": normal(2, 1)}, "input 'x0' must be float32, not float64"),
        ({"x0": np.zeros((2, 3), np.uint8), "x1": normal(2, 1)}, "must be float32, not uint8"),
        ({"x0": [[1], [2, 3]], "x1": normal(2, 1)}, "input 'x0' is not an array"),
        ([normal(2, 3)], "expected a dict of arrays for ['x0', 'x1'], not list"),
    ],
)
def test_wrong_inputs(adder, inputs, message):
    with pytest.raises(treadle.InputError, match=re.escape(message)):
        adder.run(inputs)


def test_a_repeated_run_compiles_and_allocates_nothing(driver):
    g = Graph()
    model = check(g, g.Softmax(g.MatMul(g.input(normal(20, 16), ("rows", 16)), normal(16, 24))), driver)
    model.run({"x0": normal(7, 16)})
    before = repr(model.statistics())
    for rows in (20, 7, 20):
        model.run({"x0": normal(rows, 16)})
    assert repr(model.statistics()) == before


def test_sizes_outside_the_general_plan(driver):
    g = Graph()
    x, y = g.input(normal(4, 3), ("a", 3)), g.input(normal(4, 3), ("b", None))
    model = load(g.model(g.Add(x, y)), driver)
    for a, b in (((4, 3), (4, 3)), ((9, 3), (9, 3)), ((1, 3), (5, 3)), ((5, 3), (5, 1)), ((0, 3), (0, 3))):
        assert_close(*model.run({x: normal(*a), y: normal(*b)}).values(), normal(*a) + normal(*b))
    assert model.statistics().plans == 4
    with pytest.raises(treadle.InputError, match=r"Add .*shapes \[4, 3\] and \[5, 3\] do not broadcast"):
        model.run({x: normal(4, 3), y: normal(5, 3)})


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clamp_their_bounds_at_any_size(step):
    g = Graph()
    x = g.input(np.arange(5), ("n",))
    bounds = [(a, b) for a in (-(2**63), -4, -1, 0, 2, 2**63 - 1) for b in (-(2**63), -3, 0, 3, 2**63 - 1)]
    for a, b in bounds:
        model = load(g.model(g.Slice(x, i64([a]), i64([b]), i64([0]), i64([step]))), VULKAN)
        g.nodes.clear()
        for n in (1, 3, 9):
            assert (
                next(iter(model.run({x: np.arange(n)}).values())).tolist()
                == list(range(n))[max(a, -n) : b : step]
            )


def test_a_model_needs_its_file_only_to_load(tmp_path, driver):
    g = Graph()
    weights = normal(3, 500)
    onnx.save(
        g.model(g.MatMul(g.input(normal(2, 3), ("rows", 3)), weights)),
        tmp_path / "m.onnx",
        save_as_external_data=True,
    )
    model = load(tmp_path / "m.onnx", driver)
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert_close(*model.run({"x0": normal(4, 3)}).values(), normal(4, 3) @ weights)
    assert next(iter(model.run({"x0": normal(0, 3)}).values())).shape == (0, 500)


def test_one_error_lists_every_unsupported_op():
    g = Graph()
    x = g.input(normal(4))
    g.nodes.append(helper.make_node("Fancy", [x], ["fancy"], domain="com.example"))
    with pytest.raises(
        treadle.UnsupportedError,
        match=re.escape("ImageDecoder (2 times), StringNormalizer, com.example.Fancy"),
    ):
        load(g.model(g.ImageDecoder(g.ImageDecoder(g.Relu(g.StringNormalizer(x))))), VULKAN)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda g, x: g.Cast(x, to=TensorProto.UINT64), treadle.UnsupportedError, "Cast .*uint64"),
        (lambda g, x: g.MatMul(x, x), treadle.InputError, "MatMul .*do not match: 3 and 4"),
        (lambda g, x: g.Add(x, i64(1)), treadle.InputError, "different dtypes: float32 and int64"),
        (lambda g, x: g.Add(x), treadle.InputError, "input 1 is missing"),
        (lambda g, x: g.Softmax(x, axis=2), treadle.InputError, "axis 2 is out of range"),
        (lambda g, x: g.Transpose(x, perm=[0, 0]), treadle.InputError, "axis 0 is named twice"),
        (lambda g, x: g.Gather(x, i64(4)), treadle.IndexError, "index 4 is out of range"),
        (lambda g, x: g.Relu("nowhere"), treadle.InputError, "'nowhere' is used before anything defines it"),
        (lambda g, x: g.Gelu(x, approximate="fast"), treadle.UnsupportedError, "approximate='fast'"),
    ],
)
def test_invalid_and_unsupported_graphs(build, error, message):
    g = Graph()
    with pytest.raises(error, match=message):
        load(g.model(build(g, g.input(normal(4, 3)))), VULKAN)


def test_unknown_drivers_and_features(tmp_path):
    g = Graph()
    onnx.save(g.model(g.Relu(g.input(normal(4)))), tmp_path / "m.onnx")
    with pytest.raises(treadle.InputError, match=r"no driver 'metal'; choose from .*vulkan, webgpu"):
        treadle.load(tmp_path / "m.onnx", "metal")
    with pytest.raises(treadle.DeviceError, match="no device 'vulkan:99'"):
        treadle.load(tmp_path / "m.onnx", "vulkan:99")
    with pytest.raises(treadle.InputError, match="cannot disable 'speed'"):
        treadle.load(tmp_path / "m.onnx", disable=["speed"])
