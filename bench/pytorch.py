"""Checks outputs, then times the PyTorch device and backend beside PyTorch's own CUDA."""

import argparse
import copy
import functools
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import interfaces
import libraries
import numpy as np
import op_families
import suite
import torch
import transformers
import treadle
import workloads
from runners import RUNNERS, median_milliseconds

Figures = Iterator[tuple[str, float]]
PEER = "pytorch"


@dataclass(frozen=True)
class Setting:
    contestant: str  # A driver, or PyTorch's CUDA.
    folders: dict[str, Path]  # Of the exports.
    seconds: float

    @property
    def device(self) -> str:
        return "cuda" if self.contestant == PEER else "treadle"

    def time(self, body: Callable[[], object]) -> float:
        median_milliseconds(body, suite.WARM_UP_SECONDS)
        return median_milliseconds(body, self.seconds)

    def checked(self, model: Callable[..., torch.Tensor], name: str) -> Callable[[], torch.Tensor]:
        """A run from the host to the host."""
        inputs = [torch.from_numpy(x) for x in np.load(self.folders[name] / "inputs.npz").values()]
        expected = torch.from_numpy(np.load(self.folders[name] / "expected.npy"))

        def run() -> torch.Tensor:
            return model(*(x.to(self.device) for x in inputs)).cpu()

        error = (run() - expected).norm() / expected.norm()
        assert error < suite.TOLERANCE, f"{name}: wrong output (relative error {error:.2g})"
        return run

    def model(self, name: str) -> torch.nn.Module:
        return workloads.seeded_model(workloads.WORKLOADS[name], "sdpa").to(self.device)


def small_ops(setting: Setting) -> Figures:
    """Each op of a long chain, with the wait for the last."""
    count = 1000
    chained: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "add": lambda x: x + x,
        "times a number": lambda x: x * 0.99,
        "relu in place": torch.relu_,
        "softmax": lambda x: x.softmax(1),
        "matmul": lambda x: x @ x,
    }
    for name, op in chained.items():
        start = torch.rand(32, 32) / 16
        torch.testing.assert_close(op(x := start.to(setting.device)).cpu(), op(start))

        def chain(op: Callable[[torch.Tensor], torch.Tensor] = op, x: torch.Tensor = x) -> None:
            for _ in range(count):
                x = op(x)
            torch.accelerator.synchronize()

        yield f"{name}, 32 x 32 (us)", setting.time(chain) * 1000 / count


@torch.no_grad()
def eager(setting: Setting) -> Figures:
    torch.backends.cudnn.benchmark = True
    for name in setting.folders:
        model = setting.model(name)
        layouts = [torch.contiguous_format, torch.channels_last][
            : 1 if workloads.WORKLOADS[name].tokens else 2
        ]
        yield (
            f"eager {name} (ms)",
            min(setting.time(setting.checked(model.to(memory_format=x), name)) for x in layouts),
        )


@torch.no_grad()
def compiled(setting: Setting) -> Figures:
    if setting.contestant == PEER:
        return
    for name, folder in setting.folders.items():
        torch._dynamo.reset()
        yield f"compiled {name} (ms)", setting.time(setting.checked(torch.compile(setting.model(name)), name))
        inputs = dict(np.load(folder / "inputs.npz"))
        run = RUNNERS[f"treadle-{setting.contestant}"](folder, inputs).run
        yield f"through ONNX {name} (ms)", setting.time(lambda run=run, inputs=inputs: run(inputs))


@torch.no_grad()
def first_call(setting: Setting) -> Figures:
    """With empty caches. The first compilation only pays for imports, and for starting Inductor's workers."""
    torch.compile(lambda x: x.sin() + 1)(torch.ones(9, device=setting.device))
    for name in setting.folders:
        model = setting.model(name)
        setting.checked(model, name)
        for backend in ("aot_eager", "inductor"):
            torch._dynamo.reset()
            start = time.perf_counter()
            setting.checked(torch.compile(model, backend=backend), name)
            yield (
                f"first call {name}, {'aot_eager' if backend == 'aot_eager' else 'compiled'} (s)",
                time.perf_counter() - start,
            )


def training(setting: Setting) -> Figures:
    """GPT-2 in bfloat16 with its dropout, on 8 x 512 tokens, with fused AdamW."""
    torch.manual_seed(0)
    original = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).bfloat16()
    tokens = torch.randint(workloads.VOCABULARY, (8, 512)).to(setting.device)
    for mode, wrap in (("eager", lambda model: model), ("compiled", torch.compile)):
        model = copy.deepcopy(original).to(setting.device)
        optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)

        def step(model: torch.nn.Module = wrap(model), optimizer: torch.optim.Optimizer = optimizer) -> float:  # noqa: B008
            optimizer.zero_grad()
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            return loss.item()

        losses = [step() for _ in range(8)]
        assert losses[-1] < losses[0] - 0.5, f"the loss does not fall: {losses}"
        yield f"training step, {mode} (ms)", setting.time(step)
        yield f"eighth loss, {mode}", losses[-1]


def _is_right(setting: Setting, label: str, got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Only a peer may be wrong, and is then not timed."""
    error = (got - expected).norm() / expected.norm()
    if not error < 1e-4:
        failure = f"{label}: wrong output (relative error {error:.2g})"
        assert setting.contestant == PEER, failure
        print(f"the peer is not timed on {failure}", flush=True)
    return bool(error < 1e-4)


def _time_families(setting: Setting, families: dict[str, libraries.Family]) -> Figures:
    for name, family in families.items():
        for size in family.sizes:
            inputs = family.inputs(size)
            run = functools.partial(family.run, *(x.to(setting.device) for x in inputs))
            if _is_right(setting, label := f"{name}, {size:,} (ms)", run().cpu(), family.run(*inputs)):
                yield label, setting.time(lambda run=run: (run(), torch.accelerator.synchronize()))


def compute_libraries(setting: Setting) -> Figures:
    return _time_families(setting, libraries.FAMILIES)


def ops(setting: Setting) -> Figures:
    return _time_families(setting, op_families.WITH_GRADIENTS)


@torch.no_grad()
def each_interface(setting: Setting) -> Figures:
    for name, family in op_families.FORWARD.items():
        for size in family.sizes:
            expected = family.run(*(inputs := family.inputs(size)))
            with tempfile.TemporaryDirectory() as folder:
                found = interfaces.results(family.run, inputs, setting.device, Path(folder), setting.time)
                for interface, got, milliseconds in found:
                    label = f"{name}, {size:,}, {interface} (ms)"
                    if _is_right(setting, label, torch.tensor(got), expected):
                        yield label, milliseconds


PARTS = {
    part.__name__: part
    for part in (first_call, small_ops, eager, compiled, training, compute_libraries, ops, each_interface)
}


def measure(setting: Setting, parts: list[str]) -> dict[str, float]:
    """In a process of its own: a custom device and CUDA cannot both train in one."""
    figures = {}
    torch.backends.cudnn.allow_tf32 = False  # It would miss the checks of float32.
    with tempfile.TemporaryDirectory() as caches:
        os.environ.update(
            dict.fromkeys((*suite.CACHES, "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), caches)
        )
        if setting.contestant != PEER:
            os.environ["TREADLE_DRIVER"] = setting.contestant
            import treadle.torch  # noqa: F401
        for part in parts:
            for label, figure in PARTS[part](setting):
                print(f"{setting.contestant:8} {label:45} {figure:8.3f}", flush=True)
                figures[label] = figure
    return figures


def main() -> int:
    drivers = list(dict.fromkeys(device.driver for device in treadle.devices()))
    contestants = drivers + [PEER] * ("cuda" in drivers)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=list(workloads.SUITE), help=f"any of {list(workloads.WORKLOADS)}"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--contestants", nargs="+", choices=contestants, default=contestants)
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each figure")
    parser.add_argument("--models", type=Path, default=Path("build/bench"), help="where exports are kept")
    parser.add_argument("--json", type=Path, help="write every measurement here")
    arguments = parser.parse_args()
    needs_models = {"first_call", "eager", "compiled"} & set(arguments.parts)
    exports = suite.export_all(arguments.workloads, arguments.models) if needs_models else {}
    folders = {name: folder for (name, attention), folder in exports.items() if attention == "sdpa"}
    results = {}
    for contestant in arguments.contestants:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[contestant] = pool.submit(
                measure, Setting(contestant, folders, arguments.seconds), arguments.parts
            ).result()
    print(f"\n| figure | {' | '.join(results)} |\n|---|{'---|' * len(results)}")
    for label in dict.fromkeys(label for figures in results.values() for label in figures):
        cells = (f"{figures[label]:.3g}" if label in figures else "" for figures in results.values())
        print(f"| {label} | {' | '.join(cells)} |")
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
