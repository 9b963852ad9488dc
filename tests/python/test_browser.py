"""The player in web/, in headless Chromium. The op harness, test_saving and test_export also run there."""

import gzip
from pathlib import Path

import browser
import numpy as np
import onnx
import pytest
import test_hard_inputs
import test_math
import treadle
from harness import CHROMIUM, Graph, assert_close, check, f16, f32, load, normal

STORED = Path(__file__).parents[1] / "files/version_1.treadle"


def test_the_package_is_small():
    assert len(gzip.compress((browser.WEB / "dist/treadle.js").read_bytes())) <= 30_000


def test_a_weight_past_the_binding_limit_streams_with_progress(tmp_path):
    table = np.arange(34_000 * 1024, dtype=np.int32).reshape(-1, 1024)
    g = Graph()
    onnx.save(g.model(g.Gather(table, g.input([0, 33_999, 32_768, 32_767], ("n",)))), tmp_path / "large.onnx")
    treadle.compile(tmp_path / "large.onnx", path := tmp_path / "large.treadle")
    reports, limit = browser.call(
        """async (url) => {
          const reports = [];
          const model = await treadle.load(url, { onProgress: (x) => reports.push([x.loaded, x.total]) });
          model.destroy();
          return [reports, model.device.limits.maxStorageBufferBindingSize];
        }""",
        browser.publish(path),
    )
    assert limit == 128 << 20 < table.nbytes
    assert reports == sorted(reports)
    assert len(reports) > 30
    assert reports[-1] == [path.stat().st_size] * 2
    np.testing.assert_array_equal(*browser.Model(path).run(g.feeds).values(), table[g.feeds["x0"]])


def test_the_kernels_follow_the_adapters_features(tmp_path):
    """The software adapter has no f16, so one that claims it shows what would be asked for."""
    g = Graph()
    onnx.save(g.model(g.Softmax(g.input(normal(3, 301, dtype=f16)))), tmp_path / "half.onnx")
    treadle.compile(tmp_path / "half.onnx", tmp_path / "half.treadle")
    asked = browser.call(
        """async (url) => {
          const asked = [];
          for (const [features, disable] of [
            [["shader-f16", "subgroups"], []], [["shader-f16"], []], [["subgroups"], []], [[], []],
            [["shader-f16", "subgroups"], ["f16"]],
          ]) {
            navigator.gpu.requestAdapter = async () => ({
              features: new Set(features), info: { subgroupMinSize: 16 }, limits: { maxBufferSize: 2 ** 28 },
              requestDevice: async (x) => { asked.push(x.requiredFeatures); throw new Error("seen"); },
            });
            await treadle.load(url, { disable }).catch(() => {});
          }
          return asked;
        }""",
        browser.publish(tmp_path / "half.treadle"),
        browser.new_page(),
    )
    assert asked == [["shader-f16", "subgroups"], ["shader-f16"], ["subgroups"], [], ["subgroups"]]


def test_special_values():
    """WGSL promises little of NaN and infinity, and SwiftShader differs from the native devices."""
    for dtype in (f32, f16):
        test_hard_inputs.test_nan_and_infinity(dtype=dtype, target=CHROMIUM)
    test_math.test_pow(CHROMIUM)
    test_math.test_every_half_and_its_neighbourhood_round_to_nearest(CHROMIUM)


def test_sizes_grow_and_shrink():
    g = Graph()
    weights = normal(8, 8)
    model = check(g, g.MatMul(g.Relu(g.input(normal(3, 8), ("rows", 8))), weights), CHROMIUM)
    for rows in (500, *range(1, 70), 3, 500):
        x = normal(rows, 8)
        assert_close(*model.run({"x0": x}).values(), np.maximum(x, 0).astype(np.float64) @ weights, 2)


def test_each_kind_of_source_and_calls_that_overlap():
    totals = browser.call(
        """async (url) => {
          const bytes = await (await fetch(url)).bytes();
          const inside = new Uint8Array([0, ...bytes]).subarray(1);
          const trickle = new ReadableStream({ start(stream) {
            for (let at = 0; at < bytes.length; at += 101) stream.enqueue(bytes.subarray(at, at + 101));
            stream.close();
          } });
          const totals = [];
          const sources = [new URL(url), await fetch(url), new Blob([bytes]), bytes.buffer, inside, trickle];
          for (const source of sources) {
            const model = await treadle.load(source);
            const ids = { data: [1], shape: [1] };
            const calls = [model.run({ ids }), model.run({ ids }), model.reset(), model.run({ ids })];
            ids.data[0] = 2;
            totals.push((await Promise.all(calls)).filter(Boolean).map((x) => x.total.data[0]));
            model.destroy();
          }
          return totals;
        }""",
        browser.publish(STORED),
    )
    np.testing.assert_allclose(totals, np.sin(8) * np.tile([2, 4, 2], (6, 1)), rtol=1e-6)


def test_in_a_worker():
    total = browser.call(
        """(url) => new Promise((resolve, reject) => {
          const code = `import { load } from "${location.origin}/treadle.js";
            const model = await load("${url}");
            postMessage((await model.run({ ids: { data: [1], shape: [1] } })).total.data[0]);`;
          const script = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
          const worker = new Worker(script, { type: "module" });
          Object.assign(worker, { onmessage: (x) => resolve(x.data), onerror: reject });
        })""",
        browser.publish(STORED),
    )
    assert total == pytest.approx(2 * np.sin(8))


@pytest.mark.parametrize(
    ("inputs", "text"),
    [
        ("{}", "input 'ids' is missing"),
        ("{ x: 1 }", "no input 'x'"),
        ("{ ids: [1] }", r"must be \{data, shape\}"),
        ("{ ids: { data: [1], shape: [1, 1] } }", r"must have shape \[count\], not \[1, 1\]"),
        ("{ ids: { data: [1], shape: [2] } }", "has 1 elements"),
        ("{ ids: { data: [], shape: [0] } }", "from 1 to 100, not 0"),
        ("{ ids: { data: [1.5], shape: [1] } }", "cannot hold 1.5"),
        ("{ ids: { data: new Float32Array(1), shape: [1] } }", "takes a BigInt64Array, not a Float32Array"),
    ],
)
def test_bad_inputs(inputs, text):
    with pytest.raises(treadle.InputError, match=text):
        browser.Model(STORED).call(f"() => model.run({inputs})")


def test_division_by_zero():
    g = Graph()
    model = load(g.model(g.Div(g.input(np.int32([6])), g.input(np.int32([0])))), CHROMIUM)
    with pytest.raises(treadle.InputError, match=r"Div.*division by zero"):
        model.run(g.feeds)
    assert_close(*model.run(g.feeds | {"x1": np.int32([2])}).values(), np.int32([3]))


def test_a_missing_file_and_an_abort():
    with pytest.raises(treadle.InputError, match="the server answered 404"):
        browser.call("() => treadle.load('/none.treadle')")
    aborted = """(url) => {
      const stop = new AbortController();
      return treadle.load(url, { signal: stop.signal, onProgress: () => stop.abort() }).catch((x) => x.name);
    }"""
    assert browser.call(aborted, browser.publish(STORED)) == "AbortError"


def test_a_lost_device():
    with browser.launch() as own:
        model = browser.Model(STORED, page=browser.new_page(own))
        model.run({"ids": np.int64([1])})
        own.new_browser_cdp_session().send("Browser.crashGpuProcess")
        for _ in range(2):
            with pytest.raises(treadle.DeviceError, match="the GPU was lost, so load the model again"):
                model.run({"ids": np.int64([1])})


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ("delete Navigator.prototype.gpu", "has no WebGPU"),
        ("navigator.gpu.requestAdapter = async () => null", "no GPU"),
    ],
)
def test_a_browser_without_webgpu(change, text):
    page = browser.new_page()
    page.evaluate(f"() => {{ {change} }}")
    with pytest.raises(treadle.UnsupportedError, match=text):
        browser.Model(STORED, page=page)
