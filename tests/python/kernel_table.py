"""The arguments of each kernel in tests/kernels, and what PoCL makes of them."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import f16, f32, i32, i64, integers, normal

FOLDER = Path(__file__).parents[1] / "kernels"
u8, u32 = np.uint8, np.uint32


class Local(int):
    """Bytes of workgroup memory."""


@dataclass
class Case:
    name: str
    arguments: list
    grid: tuple
    local: tuple | None = None

    def __str__(self):
        return self.name

    @property
    def path(self):
        return next(x for x in FOLDER.glob("*.cl") if f" {self.name}(" in x.read_text())

    def fresh(self):
        return [x.copy() if isinstance(x, np.ndarray) else x for x in self.arguments]


def zeros(*shape, dtype=f32):
    return np.zeros(shape, dtype)


def ints(low, high, *shape, dtype=i32):
    return integers(low, high, *shape, dtype=dtype)


def record(**fields):
    return np.array(tuple(fields.values()), [(name, x.dtype) for name, x in fields.items()])[()]


def some_particles():
    fields = [("position", f32, 4), ("speed", f32, 3), ("bounces", np.int16), ("alive", u8), ("spare", u8)]
    particles = np.zeros(50, fields)
    particles["position"], particles["speed"] = normal(50, 4), normal(50, 3)
    particles["bounces"], particles["alive"] = ints(0, 4, 50), np.arange(50) % 5 > 0
    return particles


STARTS = np.cumsum([0, *ints(0, 9, 70)], dtype=i32)
CASES = [
    Case("saxpy", [f32(1.5), normal(1000), normal(1000, seed=1), i32(990)], (1000,)),
    Case("naive_matmul", [normal(13, 29), normal(29, 37), zeros(13, 37), i32(29)], (37, 13)),
    Case(
        "tiled_matmul",
        [normal(40, 50), normal(50, 20), zeros(40, 20), *i32([40, 20, 50])],
        (32, 48),
        (16, 16),
    ),
    Case("transpose", [normal(16, 24), zeros(24, 16), i32(24), i32(16)], (24, 16), (8, 8)),
    Case("tree_sum", [normal(3001), zeros(5), Local(256), u32(3001)], (320,), (64,)),
    Case("ping_pong_scan", [ints(-9, 9, 96), zeros(96, dtype=i32), Local(128), Local(128)], (96,), (32,)),
    Case("relax_in_place", [normal(64), i32(5)], (64,), (32,)),
    Case("stencil", [normal(11, 45), zeros(11, 45), (45, 11)], (45, 11)),
    Case("heat_3d", [normal(5, 6, 7), zeros(5, 6, 7)], (7, 6, 5)),
    Case("fir", [normal(106), normal(7), i32(7), zeros(100)], (100,)),
    Case("n_body", [abs(normal(48, 4)), normal(48, 4), f32(0.01), Local(256)], (48,), (16,)),
    Case("csr_product", [STARTS, ints(0, 30, STARTS[-1]), normal(STARTS[-1]), normal(30), zeros(70)], (70,)),
    Case("mandelbrot", [zeros(32, 48, dtype=i32), i32(60)], (48, 32)),
    Case("softmax_rows", [normal(9, 33) * 5, zeros(9, 33), i32(33)], (9,)),
    Case("black_scholes", [normal(200), zeros(200), f32(0.03), f32(0.4)], (200,)),
    Case("functions", [normal(64), zeros(64, 48)], (64,)),
    Case("particles", [some_particles(), record(step=f32(0.5), floor=f32(0), most=i32(3))], (50,)),
    Case("normals", [normal(60, 9), zeros(60, 4)], (60,)),
    Case("halves", [normal(80, dtype=f16), zeros(80, dtype=f16)], (20,)),
    Case("histogram", [ints(0, 256, 2001, dtype=u8), u32(2001), zeros(64, dtype=u32)], (192,), (64,)),
    Case("extremes", [ints(-999, 999, 300), zeros(10, dtype=i32)], (300,)),
    Case("float_totals", [ints(-99, 99, 100), zeros(3)], (100,)),
    Case("bitonic_sort", [ints(-99, 99, 128), Local(256)], (128,), (64,)),
    Case("median_of_nine", [ints(0, 256, 109, dtype=u8), zeros(101, dtype=u8)], (101,)),
    Case("binary_search", [np.arange(0, 300, 3, i32), i32(100), ints(-5, 305, 90)], (90,)),
    Case("interpreter", [ints(0, 8, 40, dtype=u8), i32(40), ints(0, 999, 120)], (120,)),
    Case("first_match", [ints(0, 4, 90, dtype=np.int8), i32(90), zeros(85, dtype=i32)], (85,)),
    Case("into_the_middle", [ints(0, 5000, 70)], (70,)),
    Case("hashes", [integers(-(2**62), 2**62, 40), i64(-(2**61) - 12345)], (40,)),
    Case(
        "bits",
        [ints(0, 2**31, 50, dtype=u32) >> np.arange(50, dtype=u32) % 32, zeros(50, 16, dtype=u32)],
        (50,),
    ),
    Case("brighten", [ints(0, 256, 33, 4, dtype=u8), f32(1.5)], (33,)),
    Case("checksums", [ints(0, 256, 20, 11, dtype=u8), zeros(20, dtype=u32), np.int16(11)], (20,)),
    Case("route", [ints(-50, 50, 60), ints(0, 9, 60), ints(10, 19, 60)], (60,)),
]


@functools.cache
def pocl_program(path):
    import pyopencl as cl

    (platform,) = [x for x in cl.get_platforms() if "Portable" in x.name]
    context = cl.Context(platform.get_devices()[:1])
    return cl.CommandQueue(context), cl.Program(context, path.read_text()).build()


def run_on_pocl(case):
    """The arguments as the kernel leaves them."""
    import pyopencl as cl

    queue, program = pocl_program(case.path)
    arguments, flags = case.fresh(), cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    given = [
        cl.Buffer(queue.context, flags, hostbuf=x)
        if isinstance(x, np.ndarray)
        else cl.LocalMemory(x)
        if isinstance(x, Local)
        else i32(x)
        if isinstance(x, tuple)
        else x
        for x in arguments
    ]
    cl.Kernel(program, case.name)(queue, case.grid, case.local, *given)
    for x, buffer in zip(arguments, given, strict=True):
        if isinstance(x, np.ndarray):
            cl.enqueue_copy(queue, x, buffer)
    return arguments
