"""Checks outputs, then times Treadle beside its peers on whole models. `./dev bench` runs this."""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx.parser
import report
import treadle
from report import Result
from runners import RUNNERS, median_milliseconds

TOLERANCE = 2e-2  # Of a float16 result's distance from the float32 one, relative to its norm.
WARM_UP_SECONDS = 0.7  # An idle GPU takes a while to raise its clocks.
SPAWN = multiprocessing.get_context("spawn")
CACHES = ("TREADLE_CACHE", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")


def used_mebibytes() -> int | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.run(query, capture_output=True, check=True).stdout)


def open_device(runner: str, scratch: Path) -> object:
    """Loads a model that does next to nothing. The device stays open while the result is held."""
    text = '<ir_version: 10, opset_import: ["" : 20]> small (float16[1] x) => (float16[1] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), scratch / "model.onnx")
    return None if runner == "torch-compile" else RUNNERS[runner](scratch, {"x": np.ones(1, np.float16)})


def measure(result: Result, folder: Path, caches: Path, seconds: float) -> Result:
    """The first call for a result finds `caches` empty, and measures all but the warm start."""
    inputs, expected = dict(np.load(folder / "inputs.npz")), np.load(folder / "expected.npy")
    # Other inputs go first, so that a replay that returns stale outputs fails the check.
    others = {name: np.ascontiguousarray(x[..., ::-1]) for name, x in inputs.items()}
    os.environ.update(dict.fromkeys(CACHES, str(caches)))
    opened = open_device(result.runner, caches)
    before = used_mebibytes() if opened and result.cold_seconds is None else None
    start = time.perf_counter()
    contestant = RUNNERS[result.runner](folder, inputs)
    contestant.run(others)
    if result.cold_seconds is not None:
        result.warm_seconds = time.perf_counter() - start
        return result
    result.cold_seconds = time.perf_counter() - start if opened else None  # PyTorch keeps caches of its own.
    for _ in range(3):
        contestant.run(others)
    result.error = float(np.linalg.norm(contestant.run(inputs) - expected) / np.linalg.norm(expected))
    noise = np.load(folder / "noise.npy") if (folder / "noise.npy").exists() else 0
    if not result.error < TOLERANCE + 2 * noise:
        result.failure = f"wrong output (relative error {result.error:.2g})"
        return result
    median_milliseconds(lambda: contestant.run(inputs), WARM_UP_SECONDS)
    result.milliseconds = median_milliseconds(lambda: contestant.run(inputs), seconds)
    result.resident_milliseconds = contestant.resident()
    if before is not None and (after := used_mebibytes()):
        result.mebibytes = after - before
    return result


def measure_alone(result: Result, folder: Path, seconds: float) -> Result:
    """In processes of their own, so that no contestant shares the device with another."""
    with tempfile.TemporaryDirectory() as caches:
        try:
            for _ in range(2 if result.runner.startswith("treadle") and result.export == "sdpa" else 1):
                with ProcessPoolExecutor(1, SPAWN) as pool:
                    result = pool.submit(measure, result, folder, Path(caches), seconds).result()
        except Exception as error:
            result.failure = f"{type(error).__name__}: {error}"[:200]
    return result


def export_all(names: list[str], root: Path) -> dict[tuple[str, str], Path]:
    """A transformer is exported with each of two attention implementations, since a peer may prefer one."""
    import workloads

    folders = {}
    for name in names:
        build = None if name in workloads.FILES else workloads.WORKLOADS[name].build
        has_attention = build in (workloads.BERT, workloads.VIT, workloads.GPT2)
        for attention in ("sdpa", "eager") if has_attention else ("sdpa",):
            folders[name, attention] = root / f"{name}-{attention}"
    missing = {key: folder for key, folder in folders.items() if not (folder / "expected.npy").exists()}
    with ProcessPoolExecutor(max((os.cpu_count() or 1) // 2, 1), SPAWN) as pool:
        for job in [pool.submit(workloads.export, *key, folder) for key, folder in missing.items()]:
            job.result()
    return folders


def main() -> int:
    import workloads

    devices = treadle.devices()
    usable = [
        name
        for name in RUNNERS
        if any(d.driver == "cuda" for d in devices) or name not in ("treadle-cuda", "torch-compile")
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        help=f"suite (the default), others, wide, models, files, or any of {list(workloads.WORKLOADS)}",
    )
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=usable)
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each contestant")
    parser.add_argument("--models", type=Path, default=Path("build/bench"), help="where exports are kept")
    parser.add_argument("--json", type=Path, help="write every measurement here")
    parser.add_argument("--chart", type=Path, help="draw the times in this .svg or .png file")
    arguments = parser.parse_args()
    sets = {
        "suite": workloads.SUITE,
        "others": workloads.OTHERS,
        "wide": workloads.WIDE,
        "models": workloads.MODELS,
        "files": workloads.FILES,
    }
    names = [name for given in arguments.workloads or ["suite"] for name in sets.get(given, [given])]
    if unknown := [name for name in names if name not in workloads.WORKLOADS | workloads.FILES]:
        parser.error(f"unknown workloads: {unknown}")

    print(*devices, sep="\n", flush=True)
    results = []
    for (name, attention), folder in export_all(names, arguments.models).items():
        for runner in arguments.runners:
            if (runner, attention) == ("torch-compile", "eager"):
                continue  # PyTorch is at its best with its own fused attention.
            r = measure_alone(Result(name, attention, runner), folder, arguments.seconds)
            print(
                f"{name:14} {attention:5} {runner:15}",
                r.failure or f"{r.milliseconds:8.3f} ms, error {r.error:.1e}",
                flush=True,
            )
            results.append(r)
    print("\n" + report.tables(results))
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(r) for r in results], indent=1))
    if arguments.chart:
        report.save_chart(results, devices[0].name, arguments.chart)
    return int(any(r.failure and r.runner.startswith("treadle") for r in results))


if __name__ == "__main__":
    sys.exit(main())
