"""ONNX's own tests of single nodes. As a program, it runs them on each driver and rewrites docs/ops.md."""

import collections
import contextlib
import functools
import os
import re
import sys
import tempfile
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import treadle
from harness import DRIVERS, is_float
from onnx import TensorProto, numpy_helper

NUMERIC = {*range(TensorProto.FLOAT, TensorProto.UINT64 + 1), TensorProto.BFLOAT16} - {TensorProto.STRING}

# docs/ops.md says why these are not met. They count as failures, and any other difference stops the run.
DISPUTED = re.compile(
    r"test_(attention_4d(_causal)?_fp16(_expanded)?|logsoftmax_small_.*_expanded(_ver18)?"
    r"|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True|dft_inverse(_opset19)?)"
)
# These expect NumPy's own random numbers. They count as failures too.
RANDOM = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")


@functools.cache
def cases():
    """Those whose inputs and outputs are all tensors of bools, integers of whole bytes, or wider floats."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return [
        case
        for case in found
        if {x.type.tensor_type.elem_type for x in (*case.model.graph.input, *case.model.graph.output)}
        <= NUMERIC
    ]


def ops_of(case):
    return {node.op_type for node in case.model.graph.node}


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(case, driver):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, Path(folder) / "model.onnx")
        compare(case, treadle.load(Path(folder) / "model.onnx", driver).run)


def compare(case, run):
    for inputs, outputs in case.data_sets:
        results = run({info.name: _array(x) for info, x in zip(case.model.graph.input, inputs, strict=True)})
        for info, want in zip(case.model.graph.output, map(_array, outputs), strict=True):
            got = results[info.name]
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if not is_float(want):
                np.testing.assert_array_equal(got, want)
                continue
            # As in ONNX's runner, bfloat16 may be two places off.
            relative = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), relative, case.atol)


@functools.cache
def peer_devices():
    import onnxruntime_ep_webgpu as provider

    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name()]


def peer_passes(case):
    """ONNX Runtime's WebGPU provider, with nothing on the CPU."""
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(peer_devices()[:1], {"enableInt64": "1"})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    names = [info.name for info in case.model.graph.output]
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options, enable_fallback=False)
        compare(case, lambda feeds: dict(zip(names, session.run(None, feeds), strict=True)))
    except Exception:
        return False
    return True


def peer_count():
    """In another process, which a test may crash."""
    passed, remaining = 0, iter(cases())
    while True:
        with contextlib.suppress(BrokenProcessPool), ProcessPoolExecutor(1) as pool:
            for case in remaining:
                passed += pool.submit(peer_passes, case).result()
            return passed


def row(name, passed):
    return f"| {name} | {passed} of {len(cases())} ({passed / len(cases()):.1%}) |"


def main():
    rows, refused, failed = [], collections.Counter(), 0
    for driver in map(str, DRIVERS):
        passed = 0
        for case in cases():
            try:
                check(case, driver)
                passed += 1
            except treadle.UnsupportedError as error:
                refused[re.sub(r"'[^']*'| \(\d+ times\)", "", str(error)).strip()] += 1
            except (AssertionError, treadle.Error) as error:
                print(f"{driver} {case.name}: {' '.join(str(error).split())[:300]}", flush=True)
                explained = DISPUTED.fullmatch(case.name) or RANDOM.fullmatch(case.name)
                failed += not (isinstance(error, AssertionError) and explained)
        rows.append(row(driver, passed))
    rows.append(row(f"ONNX Runtime {onnxruntime.__version__} WebGPU, with no CPU fallback", peer_count()))
    print(*rows, *(f"{count} refused: {reason}" for reason, count in refused.most_common()), sep="\n")
    if failed:
        return 1
    page = Path(__file__).parents[2] / "docs/ops.md"
    table = "\n".join(["| driver | node tests that pass |", "|---|---|", *rows])
    page.write_text(
        re.sub(r"\| driver \| node tests.*?\n\n", f"{table}\n\n", page.read_text(), flags=re.DOTALL)
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
