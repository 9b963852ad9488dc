""".treadle files from ONNX: what they hold, and what their loaders refuse."""

import os
import resource
import subprocess
from pathlib import Path

import browser
import file_layout
import numpy as np
import onnx
import pytest
import treadle
from harness import Graph, Target, assert_close, f16, load, normal, reference
from test_control import parsed

ROOT = Path(__file__).parents[2]
X, WEIGHTS = normal(5, 300), normal(300, 203)
BRANCHING = """g (float[n] x, bool c) => (float[n] y) {
    y = If(c) <then_branch = a () => (r) { r = Neg(x) }, else_branch = b () => (r) { r = Mul(x, w) }>
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    onnx.save(g.model(g.Relu(g.Gemm(g.input(X, ("rows", 300)), WEIGHTS.T.copy(), transB=1))), "one.onnx")


def check_one(model, rows=5):
    x = normal(rows, 300)
    assert_close(*model.run({"x0": x}).values(), np.maximum(x.astype(np.float64) @ WEIGHTS, 0), 4)


def manifest_of(path):
    return file_layout.read(Path(path).read_bytes())[0]


def command(*arguments, status=0, program="treadle", **options):
    result = subprocess.run([program, *arguments], capture_output=True, **options)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def test_a_file_for_other_targets_runs_here_and_holds_its_weights_once(target):
    assert treadle.compile("one.onnx", "one.treadle", targets=["sm_90", "webgpu"]) == ["sm_90", "webgpu"]
    Path("one.onnx").unlink()
    model = load("one.treadle", target)
    assert model.inputs[0].shape == ("rows", 300)
    for rows in (1, 5, 70):
        check_one(model, rows)
    blobs = manifest_of("one.treadle")["blobs"]
    assert sum(blob["bytes"] == WEIGHTS.nbytes for blob in blobs) == 1
    assert all(blob["offset"] % 256 == 0 for blob in blobs)


def test_tied_weights_are_stored_once(driver):
    g = Graph()
    table = g.Identity(normal(70_001, 256))
    ids = g.input(np.int64([0, 70_000, 5, -1, 9]), ("n",))
    onnx.save(model := g.model(g.MatMul(g.Gather(table, ids), g.Transpose(table))), "tied.onnx")
    treadle.compile("tied.onnx", "tied.treadle")
    assert Path("tied.treadle").stat().st_size < 1.1 * Path("tied.onnx").stat().st_size
    loaded = load("tied.treadle", driver)
    assert_close(*loaded.run(g.feeds).values(), *reference(model, g.feeds), 4)
    with pytest.raises(treadle.IndexError):
        loaded.run({"x0": np.int64([70_001] * 5)})


def test_a_saved_model_needs_no_planning_on_its_device(driver):
    model = load("one.onnx", driver)
    assert model.save("one.treadle") == ["webgpu", model.device.id]
    log = command("bench", "one.treadle", "-d", driver.driver, "-s", "rows=2", "-n", "1",
                  env=os.environ | {"TREADLE_DEBUG": "2"})  # fmt: skip
    assert b"reading the plan" in log
    assert b"planning" not in log
    again = load("one.treadle", driver)
    check_one(again)
    assert [x.code for x in again.inspect().kernels] == [x.code for x in model.inspect().kernels]
    assert again.save("one.treadle", targets=()) == []
    check_one(again, 9)
    check_one(load("one.treadle", driver))


def test_saving_needs_the_onnx_file_as_it_was():
    model = treadle.load("one.onnx")
    with pytest.raises(treadle.InputError, match="would replace the ONNX model"):
        model.save("one.onnx")
    Path("one.onnx").write_bytes(b"")
    with pytest.raises(treadle.InputError, match="has changed or gone"):
        model.save("one.treadle")


@pytest.mark.parametrize("where", ["vulkan", "chromium"])
def test_bounds(where):
    for sizes, good, text in (((2, 8), 8, "from 2 to 8, not 9"), (4, 4, "from 4 to 4, not 9")):
        treadle.compile("one.onnx", "one.treadle", sizes={"rows": sizes})
        model = load("one.treadle", Target(where))
        check_one(model, good)
        with pytest.raises(treadle.InputError, match=f"'rows' must be {text}"):
            check_one(model, 9)


def test_bounds_that_the_model_implies_or_rules_out():
    g = Graph()
    x = g.input(normal(9), ("n",))
    table = g.Slice(normal(40), np.int64([0]), g.Shape(x))
    onnx.save(g.model(g.Conv(g.Unsqueeze(g.Add(x, table), np.int64([0, 1])), normal(1, 1, 3))), "two.onnx")
    treadle.compile("two.onnx", "two.treadle")
    assert treadle.load("two.treadle").sizes == {"n": (3, 40)}
    for sizes, text in (
        ({"n": (50, 60)}, "takes 3 to 40"),
        ({"m": 1}, "no dynamic size 'm'"),
        ({"n": 1.5}, "whole"),
    ):
        with pytest.raises(treadle.InputError, match=text):
            treadle.compile("two.onnx", "two.treadle", sizes=sizes)


@pytest.mark.parametrize("where", ["vulkan", "chromium"])
def test_a_size_may_be_zero(where):
    g = Graph()
    present = g.Concat(g.input(normal(2, 300), ("past", 300)), g.input(X, ("new", 300)), axis=0)
    model = load(g.model(present, g.MatMul(present, WEIGHTS)), Target(where, saved=True))
    past = X[:0]
    for end in (2, 3, 5):
        past, product = model.run({"x0": past, "x1": X[len(past) : end]}).values()
        assert_close(product, X[:end].astype(np.float64) @ WEIGHTS, 4)
    with pytest.raises(treadle.InputError, match="does not take"):
        model.run({"x0": X[:0], "x1": X[:0]})
    g = Graph()
    model = g.model(g.Add(g.input(normal(2, 3), ("a", 3)), g.input(normal(2, 3), ("b", 3))))
    (got,) = load(model, Target(where, saved=True)).run({"x0": normal(0, 3), "x1": normal(0, 3)}).values()
    assert got.shape == (0, 3)


def test_sizes_that_do_not_go_together():
    g = Graph()
    onnx.save(g.model(g.Add(g.input(normal(3), ("a",)), g.input(normal(3), ("b",)))), "two.onnx")
    treadle.compile("two.onnx", "two.treadle")
    for where in ("vulkan", "chromium"):
        with pytest.raises(treadle.InputError, match="does not take a = 3, b = 4"):
            load("two.treadle", Target(where)).run({"x0": normal(3), "x1": normal(4)})
    with pytest.raises(treadle.InputError, match="does not take the sizes"):
        treadle.compile("two.treadle", "two.treadle", sizes={"a": 3, "b": 4})
    treadle.compile("two.treadle", "two.treadle", sizes={"a": 3, "b": 3})
    np.testing.assert_array_equal(*treadle.load("two.treadle").run(g.feeds).values(), 2 * normal(3))
    assert b"median" in command("bench", "two.treadle", "-n", "1")


def test_a_tensor_past_the_binding_limit_gets_a_plan_for_its_sizes():
    g = Graph()
    x = np.arange(34_000_000, dtype=np.int32)
    onnx.save(g.model(g.Neg(g.input(x, ("n",)))), "large.onnx")
    treadle.compile("large.onnx", "large.treadle")
    model = load("large.treadle", Target("vulkan", ("limits",)))
    np.testing.assert_array_equal(*model.run({"x0": x}).values(), -x)
    assert model.statistics().plans == 2


def test_tuning_a_file():
    g = Graph()
    model = g.model(g.Softmax(g.Transpose(g.input(normal(6, 9, dtype=f16), ("a", "b")))))
    onnx.save(model, "two.onnx")
    treadle.compile("two.onnx", "two.treadle")
    tuned = treadle.load("two.treadle", tune=True)
    for feeds in (g.feeds, {"x0": normal(1, 4, dtype=f16)}):
        assert_close(*tuned.run(feeds).values(), *reference(model, feeds))


def test_a_model_that_branches_on_data_is_for_native_runtimes_alone(driver):
    model = parsed(BRANCHING)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3]), "w"))
    onnx.save(model, "if.onnx", save_as_external_data=True, location="if.data", size_threshold=0)
    with pytest.raises(treadle.UnsupportedError, match=r"cannot compile for webgpu: .* depends on the value"):
        treadle.compile("if.onnx", "if.treadle", targets="webgpu")
    assert treadle.compile("if.onnx", "if.treadle") == []
    Path("if.data").unlink()
    loaded, x = load("if.treadle", driver), normal(4)
    for c, want in ((True, -x), (False, 3 * x)):
        np.testing.assert_array_equal(loaded.run({"x": x, "c": c})["y"], want)
    with pytest.raises(treadle.UnsupportedError, match=r"no plan for browsers: .* depends on the value"):
        browser.Model("if.treadle")


@pytest.mark.parametrize("where", ["vulkan", "chromium"])
def test_random_ops_draw_anew(where):
    g = Graph()
    model = load(g.model(g.RandomUniformLike(g.input(normal(500)))), Target(where, saved=True))
    first, second = (next(iter(model.run(g.feeds).values())) for _ in range(2))
    assert abs(first.mean() - 0.5) < 0.1
    assert np.mean(first == second) < 0.01


@pytest.mark.parametrize("where", ["vulkan", "chromium"])
def test_damage_is_named(where):
    content = (ROOT / "tests/files/version_1.treadle").read_bytes()
    others = [(b"<!doctype html>" * 9, "not a .treadle file"), (b"", "not a .treadle file|truncated")]
    for damaged, text in [*file_layout.damaged(content), *others]:
        Path("bad.treadle").write_bytes(damaged)
        with pytest.raises(treadle.UnsupportedError if "newer" in text else treadle.InputError, match=text):
            load("bad.treadle", Target(where))


def test_a_failed_write_leaves_the_old_file():
    Path("one.treadle").write_bytes(b"old")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    said = command("compile", "one.onnx", status=1, preexec_fn=limit, restore_signals=False)
    assert b"cannot write 'one.treadle': File too large" in said
    assert {path.name for path in Path().iterdir()} == {"one.onnx", "one.treadle"}
    assert Path("one.treadle").read_bytes() == b"old"
    assert b"cannot write 'no/one'" in command("compile", "one.onnx", "-o", "no/one", status=1)


def test_the_command():
    said = command("compile", "one.onnx", "-o", "é x", "--target", "sm_80,webgpu", "--size", "rows=1:9")
    assert b"with plans for: sm_80, webgpu" in said
    assert treadle.load("é x").sizes == {"rows": (1, 9)}
    assert b"no target" in command("compile", "é x", "-o", "one.treadle", "-t", "none")
    np.save("x.npy", X)
    assert b"float32[5, 203]" in command("run", "one.treadle", "x.npy")
    assert b".entry" in command("inspect", "one.treadle", "--target", "sm_90")
    assert b"NAME=LEAST:MOST" in command("compile", "one.onnx", "-s", "rows=1:", status=1)
    assert b"no target 'metal'" in command("compile", "one.onnx", "-t", "metal", status=1)


def test_the_c_example_builds_against_the_installed_package(c_example):
    treadle.compile("one.onnx", "one.treadle")
    X.tofile("x")
    got = subprocess.check_output([c_example, "one.treadle", "x", "5x300"])
    assert_close(
        np.frombuffer(got, np.float32).reshape(5, 203), np.maximum(X.astype(np.float64) @ WEIGHTS, 0), 4
    )
    assert b"need 7200 bytes, not 6000" in command("one.treadle", "x", "6x300", program=c_example, status=1)
    assert b"must have shape [rows, 300]" in command("one.treadle", "x", "300x5", program=c_example, status=1)
    for damaged, text in list(file_layout.damaged(Path("one.treadle").read_bytes()))[-3:]:
        Path("bad.treadle").write_bytes(damaged)
        assert text.split(".")[0].encode() in command("bad.treadle", program=c_example, status=1)
