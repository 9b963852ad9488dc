"""The tuner, which also checks the candidates that no default picks, and the profiler."""

import json
import re

import numpy as np
import onnx
import pytest
import treadle
from harness import Graph, assert_close, f16, normal, reference


def layers():
    g = Graph(opset=23)
    x = g.input(normal(2, 150, 192, dtype=f16), ("batch", 150, 192))
    hidden = g.Relu(g.MatMul(x, normal(192, 128, dtype=f16) / f16(14)))
    attended = g.Attention(hidden, hidden, hidden, q_num_heads=2, kv_num_heads=2, is_causal=1)
    return g, g.model(g.ReduceMax(attended, np.array([1])), attended)


@pytest.mark.in_turns
def test_tuning_checks_shows_progress_and_is_cached(driver, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TREADLE_CACHE", str(tmp_path))
    g, model = layers()
    onnx.save(model, tmp_path / "m.onnx")

    def run_tuned():
        outputs = treadle.load(tmp_path / "m.onnx", driver.driver, tune=True).run(g.feeds)
        for got, want in zip(outputs.values(), reference(model, g.feeds), strict=True):
            assert_close(got, want, steps=4)
        return capfd.readouterr().err

    checks = re.findall(r"(\d+) of (\d+) candidates agree", run_tuned())
    assert len(checks) == 3
    assert all(agreeing == total != "1" for agreeing, total in checks)
    assert "tuning" not in run_tuned()


def test_profile(driver, tmp_path):
    g, model = layers()
    onnx.save(model, tmp_path / "m.onnx")
    profile = treadle.load(tmp_path / "m.onnx", driver.driver).profile(g.feeds)
    product = profile.launches[0]
    assert product.flops == 2 * 300 * 192 * 128
    assert product.bytes >= 2 * (300 * 192 + 192 * 128 + 300 * 128)
    assert product.teraflops == pytest.approx(product.flops / product.microseconds / 1e6)
    assert all(word in str(profile) for word in ("GB/s", "TFLOP/s", "MatMul 'matmul0_0', Relu"))
    events = json.loads(profile.chrome_trace())["traceEvents"]
    assert [(e["name"], e["dur"], e["args"]["ops"]) for e in events] == [
        (k.kernel, k.microseconds, k.ops) for k in profile.launches
    ]
