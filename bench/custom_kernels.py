"""Times imported OpenCL kernels on each driver, beside the same kernels as CUDA C that nvcc builds."""

import argparse
import ctypes
import importlib.util
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import treadle

SOURCE = Path(__file__).with_suffix(".cl")
# With these, one text is both languages.
AS_CUDA = """
#define __kernel extern "C" __global__
#define __global
#define __local __shared__
#define barrier(flags) __syncthreads()
#define get_local_id(axis) (axis == 0 ? threadIdx.x : threadIdx.y)
#define get_group_id(axis) (axis == 0 ? blockIdx.x : blockIdx.y)
#define get_global_id(axis) (axis == 0 ? blockIdx.x * blockDim.x + threadIdx.x \\
                                       : blockIdx.y * blockDim.y + threadIdx.y)
#define get_global_size(axis) (axis == 0 ? gridDim.x * blockDim.x : gridDim.y * blockDim.y)
#define restrict __restrict__
"""


@dataclass
class Work:
    name: str
    inputs: list[np.ndarray]
    want: np.ndarray
    size: int
    grid: tuple[int, int]
    local: tuple[int, int]

    def check(self, got: np.ndarray) -> None:
        np.testing.assert_allclose(got, self.want, rtol=0, atol=1e-4 * np.abs(self.want).max())


def workloads(edge: int) -> list[Work]:
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, edge, edge), np.float32)
    image = random.standard_normal((2 * edge, 2 * edge), np.float32)
    wide = np.pad(image, 1, "edge")
    smooth = (image + wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]) * 0.2
    sums = image.reshape(-1, edge // 4, 256).sum((0, 2), np.float64).astype(np.float32)
    return [
        Work("matmul", [a, b], a @ b, edge, (edge, edge), (16, 16)),
        Work("stencil", [image], smooth, 2 * edge, image.shape, (32, 8)),
        Work("reduction", [image], sums, image.size, (edge * 64, 1), (256, 1)),
    ]


def time_treadle(work: Work, driver: str, checked: bool) -> float:
    kernel = treadle.Kernel.from_file(SOURCE, work.name)
    arguments = [*work.inputs, np.zeros_like(work.want), work.size]
    options = {"grid": work.grid, "local": work.local, "driver": driver, "checked": checked}
    kernel(*arguments, **options)
    work.check(arguments[-2])
    return min(kernel.profile(*arguments, **options).launches[0].microseconds for _ in range(3))


def build_cuda(architecture: str) -> bytes:
    wheel = Path(importlib.util.find_spec("nvidia.cu13").submodule_search_locations[0])
    nvcc = shutil.which("nvcc") or wheel / "bin/nvcc"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.cu").write_text(AS_CUDA + SOURCE.read_text())
        subprocess.run([nvcc, "-O3", "-cubin", f"-arch={architecture}", "a.cu"], cwd=folder, check=True)
        return Path(folder, "a.cubin").read_bytes()


def time_cuda(work: Work) -> float:
    import torch

    tensors = [torch.from_numpy(x).cuda() for x in (*work.inputs, np.zeros_like(work.want))]
    library = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, name)(*arguments):
            raise RuntimeError(f"{name} gave {status}")

    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call(
        "cuModuleLoadData",
        ctypes.byref(module),
        build_cuda("sm_{}{}".format(*torch.cuda.get_device_capability())),
    )
    call("cuModuleGetFunction", ctypes.byref(function), module, work.name.encode())
    values = [*(ctypes.c_void_p(x.data_ptr()) for x in tensors), ctypes.c_int(work.size)]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    groups = [items // threads for items, threads in zip(work.grid, work.local, strict=True)]
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(50)]
    for start, end in events:
        start.record()
        call("cuLaunchKernel", function, *groups, 1, *work.local, 1, 0, None, pointers, None)
        end.record()
    work.check(tensors[-1].cpu().numpy())
    return 1000 * statistics.median(start.elapsed_time(end) for start, end in events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edge", type=int, default=4096, help="of the matrices; a multiple of 16")
    drivers = list(dict.fromkeys(device.driver for device in treadle.devices()))
    for work in workloads(parser.parse_args().edge):
        times = {"nvcc": time_cuda(work)} if "cuda" in drivers else {}
        for driver in drivers:
            times[driver] = time_treadle(work, driver, checked=True)
            times[f"{driver} unchecked"] = time_treadle(work, driver, checked=False)
        print(f"{work.name}:", ", ".join(f"{name} {time:.0f} µs" for name, time in times.items()), flush=True)


if __name__ == "__main__":
    main()
