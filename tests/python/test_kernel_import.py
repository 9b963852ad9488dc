"""OpenCL C, LLVM IR and OpenCL SPIR-V on each driver, against PoCL."""

import functools
import subprocess

import numpy as np
import pytest
import treadle
from harness import DRIVERS, assert_close, validate_spirv
from kernel_table import CASES, run_on_pocl
from test_ptx import assemble_text

each_case = pytest.mark.parametrize("case", CASES, ids=str)


def check_case(kernel, case, drivers=DRIVERS, **options):
    want = run_on_pocl(case)
    for target in drivers:
        got = case.fresh()
        kernel(*got, grid=case.grid, local=case.local, driver=target.driver, **options)
        for mine, theirs in zip(got, want, strict=True):
            if isinstance(mine, np.ndarray):
                for field in [x for x in mine.dtype.names or [...] if x != "spare"]:
                    assert_close(mine[field], theirs[field], steps=4)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@each_case
def test_opencl_c(case, level):
    check_case(treadle.Kernel.from_file(case.path, case.name, options=level), case)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """As a user's own Clang and translator write them, for 64-bit addresses."""
    folder = tmp_path_factory.mktemp("modules")

    @functools.cache
    def compile_to(source, suffix):
        path = folder / f"{source.stem}.{suffix}"
        if suffix == "spv":
            subprocess.run(["llvm-spirv-15", compile_to(source, "bc"), "-o", path], check=True)
            return path
        flags = ["-S", "-O2"] if suffix == "ll" else ["-c", "-O0", "-Xclang", "-no-opaque-pointers"]
        subprocess.run(
            ["clang-15", "-target", "spir64", "-emit-llvm", *flags, source, "-o", path], check=True
        )
        return path

    return compile_to


@pytest.mark.parametrize(
    ("case", "suffix"),
    [
        pytest.param(case, suffix, marks=() if number % 3 == turn else pytest.mark.conformance)
        for number, case in enumerate(CASES)
        for turn, suffix in enumerate(["ll", "bc", "spv"])
    ],
    ids=str,
)
def test_llvm_ir_and_spirv(case, suffix, compiled):
    kernel = treadle.Kernel.from_file(compiled(case.path, suffix), case.name)
    check_case(kernel, case, DRIVERS[-1:], checked=False)


@each_case
def test_each_form_is_valid(case, tmp_path):
    import browser

    treadle.Kernel.from_file(case.path, case.name).save(saved := tmp_path / "kernel.treadle")
    local = ["--local", ",".join(map(str, case.local))] if case.local else []
    for name, form in (("a.spv", "spirv"), ("a.ptx", "ptx"), ("a.wgsl", "wgsl")):
        subprocess.run(
            ["treadle", "translate", saved, "-o", tmp_path / name, "--to", form, *local], check=True
        )
    validate_spirv((tmp_path / "a.spv").read_bytes())
    assemble_text((tmp_path / "a.ptx").read_text(), tmp_path)
    complaints = """async (code) => {
      globalThis.device ??= await (await navigator.gpu.requestAdapter()).requestDevice();
      return (await device.createShaderModule({ code }).getCompilationInfo()).messages
        .filter((x) => x.type === "error").map((x) => x.message);
    }"""
    assert browser.call(complaints, (tmp_path / "a.wgsl").read_text()) == []


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (
            "int f(int n) {\n return n < 2 ? n : f(n - 1) * f(n - 2); }\n"
            "kernel void k(global int* x) { *x = f(*x); }",
            "function 'f', line 2: recursion",
        ),
        (
            "#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable\n"
            "int f(int n) { return n; } int g(int n) { return -n; }\n"
            "kernel void k(global int* x) { \n *x = (x[1] ? f : g)(*x); }",
            "function 'k', line 4: a call through a function pointer",
        ),
        (
            "void put(global int* p) {\n *p = 1; }\n"
            "kernel void k(global uint* x) {\n put((global int*)x[0]); }",
            "function 'k', line 4: a pointer whose buffer is not known",
        ),
        (
            'kernel void k(global int* x) {\n printf("%d", *x); }',
            "line 2: the function 'printf' is not supported",
        ),
        ("kernel void k(read_only image2d_t x) {}", "argument 1: images are not supported"),
    ],
)
def test_what_cannot_be_expressed(source, text, tmp_path):
    (path := tmp_path / "k.cl").write_text(source)
    with pytest.raises(treadle.UnsupportedError, match=text):
        treadle.Kernel.from_file(path)


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.cl", b"kernel void k(global int* x) { *x = y; }", "a.cl:1:.*undeclared identifier 'y'"),
        ("a.cl", b"kernel void a() {} kernel void b() {}", "name a kernel; the file's kernels are a, b"),
        ("a.cl", b"", "has no kernel"),
        ("a.ll", b"define nonsense", "cannot read .* line 1"),
        ("a.spv", b"\x03\x02\x23\x07" + bytes(40), "only OpenCL's flavour"),
    ],
)
def test_bad_files(name, content, text, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(treadle.InputError, match=text):
        treadle.Kernel.from_file(tmp_path / name)
