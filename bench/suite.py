"""Checks outputs, then times Treadle beside ONNX Runtime's WebGPU provider. `./dev bench` runs this."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import treadle
from runners import RUNNERS

TOLERANCE = 2e-2  # Of a float16 result's distance from the float32 one, relative to its norm.
SPAWN = multiprocessing.get_context("spawn")


@dataclass
class Result:
    workload: str
    export: str
    runner: str
    milliseconds: float | None = None
    first_result_seconds: float | None = None
    error: float | None = None
    failure: str = ""


def measure(result: Result, folder: Path, seconds: float) -> Result:
    inputs = dict(np.load(folder / "inputs.npz"))
    expected = np.load(folder / "expected.npy")
    start = time.perf_counter()
    run = RUNNERS[result.runner](folder / "model.onnx", inputs)
    # Other inputs go first, so that a replay that returns stale outputs fails the check.
    others = {name: np.ascontiguousarray(x[..., ::-1]) for name, x in inputs.items()}
    run(others)
    result.first_result_seconds = time.perf_counter() - start
    for _ in range(3):
        run(others)
    result.error = float(np.linalg.norm(run(inputs) - expected) / np.linalg.norm(expected))
    if not result.error < TOLERANCE:
        result.failure = f"wrong output (relative error {result.error:.2g})"
        return result
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    result.milliseconds = 1000 * statistics.median(times)
    return result


def measure_alone(result: Result, folder: Path, seconds: float) -> Result:
    """In a process of its own, so that no contestant shares the device with another."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        try:
            return pool.submit(measure, result, folder, seconds).result()
        except Exception as error:
            result.failure = f"{type(error).__name__}: {error}"[:200]
            return result


def export_all(names: list[str], root: Path) -> dict[tuple[str, str], Path]:
    """A transformer is exported with each of two attention implementations, since a peer may prefer one."""
    import workloads

    folders = {}
    for name in names:
        has_attention = workloads.WORKLOADS[name].build in (workloads.BERT, workloads.VIT, workloads.GPT2)
        for attention in ("sdpa", "eager") if has_attention else ("sdpa",):
            folders[name, attention] = root / f"{name}-{attention}"
    missing = {key: folder for key, folder in folders.items() if not (folder / "expected.npy").exists()}
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    with ProcessPoolExecutor(max((os.cpu_count() or 1) // 2, 1), SPAWN) as pool:
        for job in [pool.submit(workloads.export, *key, folder) for key, folder in missing.items()]:
            job.result()
    del os.environ["OMP_NUM_THREADS"]
    return folders


def print_table(results: list[Result]) -> None:
    """ONNX Runtime at its best setting and export; Treadle on the export that is slower for it."""
    drivers = sorted({r.runner for r in results if r.runner.startswith("treadle")})
    print("\n| workload | ONNX Runtime WebGPU, ms | " + " | ".join(f"{name}, ms" for name in drivers) + " |")
    print("|---" * (2 + len(drivers)) + "|")
    for workload in dict.fromkeys(r.workload for r in results):
        timed = [(r.milliseconds, r.runner) for r in results if r.workload == workload and r.milliseconds]
        peer = min(((ms, runner) for ms, runner in timed if runner.startswith("ort")), default=None)
        cells = [f"{peer[0]:.2f} ({peer[1]})" if peer else "none"]
        for driver in drivers:
            ours = max((ms for ms, runner in timed if runner == driver), default=None)
            cells.append(
                "failed" if not ours else f"{ours:.2f}" + (f" ({peer[0] / ours:.1f}x)" if peer else "")
            )
        print(f"| {workload} | " + " | ".join(cells) + " |")


def main() -> int:
    import workloads

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"suite (the default), others, or any of {list(workloads.WORKLOADS)}"
    )
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each contestant")
    parser.add_argument("--models", type=Path, default=Path("build/bench"), help="where exports are kept")
    parser.add_argument("--json", type=Path, help="write every measurement here")
    arguments = parser.parse_args()
    sets = {"suite": workloads.SUITE, "others": workloads.OTHERS}
    names = [name for given in arguments.workloads or ["suite"] for name in sets.get(given, [given])]
    if unknown := [name for name in names if name not in workloads.WORKLOADS]:
        parser.error(f"unknown workloads: {unknown}")

    for device in treadle.devices():
        print(f"{device.id}: {device.name} {device.features}", flush=True)
    results = []
    for (name, attention), folder in export_all(names, arguments.models).items():
        for runner in arguments.runners:
            r = measure_alone(Result(name, attention, runner), folder, arguments.seconds)
            outcome = (
                r.failure
                or f"{r.milliseconds:8.3f} ms, error {r.error:.1e}, first in {r.first_result_seconds:.2f} s"
            )
            print(f"{name:14} {attention:5} {runner:15} {outcome}", flush=True)
            results.append(r)
    print_table(results)
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(r) for r in results], indent=1))
    return int(any(r.failure and r.runner.startswith("treadle") for r in results))


if __name__ == "__main__":
    sys.exit(main())
