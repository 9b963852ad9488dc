"""A device or a cache that fails, and many users of one: the right result, or a clear error."""

import ctypes
import gc
import json
import os
import resource
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import Graph, assert_close, load, normal

WEIGHTS = normal(8, 16)
PRELUDE = """
import ctypes, os, resource, signal, numpy as np, pytest, treadle
model = treadle.load("model.onnx")
def check(rows):
    x = np.arange(rows * 8, dtype=np.float32).reshape(rows, 8) % 7
    (y,) = model.run({"x0": x}).values()
    np.testing.assert_allclose(y, np.maximum(x @ np.load("weights.npy"), 0).cumsum(1), 1e-4, 1e-4)
"""
each_driver = pytest.mark.parametrize("name", ["vulkan", "webgpu"])


def layer():
    g = Graph()
    return g.model(g.CumSum(g.Relu(g.MatMul(g.input(normal(5, 8), ("rows", 8)), WEIGHTS)), np.int64(1)))


@pytest.fixture
def start(tmp_path):
    """Starts a script that has a `model` and can `check` it."""
    onnx.save(layer(), tmp_path / "model.onnx")
    np.save(tmp_path / "weights.npy", WEIGHTS)

    def started(script, **settings):
        source = PRELUDE + textwrap.dedent(script)
        settings = {"TREADLE_DRIVER": "vulkan", "TREADLE_CACHE": str(tmp_path / "cache")} | settings
        return subprocess.Popen([sys.executable, "-c", source], cwd=tmp_path, env=os.environ | settings)

    return started


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """The settings that put a driver which can be made to fail in front of the software device."""
    folder = tmp_path_factory.mktemp("driver")
    manifest = json.loads(Path(os.environ["VK_ADD_DRIVER_FILES"]).read_text())
    real, library = manifest["ICD"]["library_path"], folder / "failing.so"
    source = Path(__file__).parents[1] / "faults/failing_driver.c"
    flags = ["-shared", "-fPIC", f"-I{sys.prefix}/include", f'-DREAL_DRIVER="{real}"']
    subprocess.run([os.environ["CC"], *flags, source, "-ldl", "-o", library], check=True)
    manifest["ICD"]["library_path"] = str(library)
    (folder / "driver.json").write_text(json.dumps(manifest))
    return {
        "VK_DRIVER_FILES": str(folder / "driver.json"),
        "VK_ADD_DRIVER_FILES": "",
        "FAILING": str(library),
    }


@each_driver
@pytest.mark.parametrize("when", [1, 2, 50], ids=["before submission", "on submission", "during the wait"])
def test_a_lost_device(name, when, start, failing):
    script = f"""
        check(5)
        ctypes.c_int.in_dll(ctypes.CDLL(os.environ["FAILING"]), "lost").value = {when}
        for attempt in [lambda: check(5)] * 2 + [lambda: check(90), lambda: treadle.load("model.onnx")]:
            with pytest.raises(treadle.DeviceError, match="device is lost"):
                attempt()
        del model
    """
    assert start(script, TREADLE_DRIVER=name, **failing).wait(120) == 0


@each_driver
def test_pytorch_ends_cleanly_on_a_lost_device(name, start, failing):
    script = """
        import torch, treadle.torch
        x = torch.ones(3).to("treadle")
        assert (x + 1).tolist() == [2, 2, 2]
        ctypes.c_int.in_dll(ctypes.CDLL(os.environ["FAILING"]), "lost").value = 50
        for _ in range(2):
            with pytest.raises(RuntimeError, match="device is lost"):
                (x + 1).tolist()
    """
    assert start(script, TREADLE_DRIVER=name, **failing).wait(300) == 0


@each_driver
def test_a_device_that_is_lost_under_many_threads(name, start, failing):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        def work(thread):
            with pytest.raises(treadle.DeviceError, match="device is lost"):
                for step in range(10_000):
                    check(5 + thread)
                    if step == 20:
                        ctypes.c_int.in_dll(ctypes.CDLL(os.environ["FAILING"]), "lost").value = 2
        list(ThreadPoolExecutor(4).map(work, range(4)))
    """
    assert start(script, TREADLE_DRIVER=name, **failing).wait(120) == 0


@pytest.mark.parametrize("ending", ["os.abort()", "os.kill(os.getpid(), signal.SIGABRT)"])
def test_an_abort_of_the_program_still_ends_it(ending, start, capfd):
    program = start(f"check(5); {ending}", TREADLE_DRIVER="webgpu", PYTHONFAULTHANDLER="1")
    assert program.wait(120) == -signal.SIGABRT
    assert "Fatal Python error: Aborted" in capfd.readouterr().err


@each_driver
def test_memory_runs_out_at_each_allocation(name, start, failing):
    script = """
        left = ctypes.c_int.in_dll(ctypes.CDLL(os.environ["FAILING"]), "allocations_left")
        check(5)
        for allowed in range(100):
            left.value = allowed
            try:
                check(2_000_000)
                break
            except treadle.OutOfMemoryError:
                left.value = -1
                check(5)
        assert 0 < allowed < 99
    """
    assert start(script, TREADLE_DRIVER=name, **failing).wait(300) == 0


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def with_files_of_twenty_bytes(at_the_limit):
    """The software device keeps its memory in files too, so it gets that first."""
    return f"""
        os.environ["TREADLE_CACHE_MB"] = "0"
        check(5)
        del os.environ["TREADLE_CACHE_MB"], model
        signal.signal(signal.SIGXFSZ, signal.{at_the_limit})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
        model = treadle.load("model.onnx")
        check(5)
    """


def test_a_full_disk(start, tmp_path):
    assert start(with_files_of_twenty_bytes("SIG_IGN"), MESA_SHADER_CACHE_DISABLE="true").wait() == 0
    assert list((tmp_path / "cache").rglob("*")) == [tmp_path / "cache/kernels"]


def test_a_cache_that_cannot_be_written(start):
    assert start("check(5)", TREADLE_CACHE="/proc/self").wait() == 0


def test_a_process_that_is_killed_while_it_writes(start, tmp_path):
    assert start(with_files_of_twenty_bytes("SIG_DFL"), MESA_SHADER_CACHE_DISABLE="true").wait() < 0
    assert max(path.stat().st_size for path in files_in(tmp_path / "cache")) == 20
    assert start("check(5)").wait() == 0


def test_processes_share_a_cache_that_keeps_to_its_limit(start, tmp_path):
    kept, old = tmp_path / "cache/models/mine.bin", tmp_path / "cache/kernels" / ("0" * 32)
    for path in (kept, old):
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(2 << 20))
        os.utime(path, (0, 0))
    processes = [start("check(5); check(700)", TREADLE_CACHE_MB="1") for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    assert kept.exists() and not old.exists()
    assert files_in(old.parent)


def test_eight_threads_on_one_model(driver):
    model = load(layer(), driver)

    def run(rows):
        (y,) = model.run({"x0": normal(rows, 8)}).values()
        assert_close(y, np.maximum(normal(rows, 8) @ WEIGHTS, 0).cumsum(1), steps=4)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(run, range(200)))) == 200


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def heap_bytes():
    """What is allocated, without the holes between."""

    class Info(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    gc.collect()
    counts = ctypes.CFUNCTYPE(Info)(("mallinfo2", ctypes.CDLL(None)))().counts
    return counts[4] + counts[7]


@pytest.mark.in_turns
@pytest.mark.parametrize("runs", [3_000, pytest.param(100_000, marks=pytest.mark.conformance)])
def test_memory_stays_flat_as_shapes_change(runs, driver):
    g = Graph()
    x = g.input(normal(3, 5, 8), ("batch", "rows", 8))
    model = load(g.model(g.Softmax(g.MatMul(x, WEIGHTS), axis=1)), driver)
    sizes, data = np.random.default_rng(0), normal(8, 100, 8)

    def used_after(count):
        for batch, rows in sizes.integers(0, (9, 101), (count, 2)).clip(1):
            model.run({x: data[:batch, :rows]})
        return heap_bytes(), model.statistics().device_bytes

    model.run({x: data})
    host, device = used_after(1000)
    later_host, later_device = used_after(runs)
    assert later_device == device
    assert later_host - host < 1 << 20


def test_a_model_that_is_dropped_frees_its_memory(driver):
    g = Graph()
    graph = g.model(g.Add(g.input(normal(1)), normal(4 << 20)))

    def used_after(count):
        for _ in range(count):
            load(graph, driver).run(g.feeds)
        return resident_bytes()

    # Twenty models' weights and outputs take 640 MiB, which the software device holds in host memory.
    before = used_after(5)
    assert used_after(20) - before < 200 << 20
