"""Loads the C++ adapter for this PyTorch, after building it if the package came with none."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

import torch

from treadle._core import Error

_NAME = "treadle_adapter"
_HERE = Path(__file__).parent
_VERSION = torch.__version__.partition("+")[0]


def _build() -> Path:
    from torch.utils import cpp_extension

    package = _HERE.parent
    sources = sorted((_HERE / "sources").iterdir())
    key = hashlib.sha256(f"{package} {torch.__version__}".encode())
    for path in [*sources, package / "include/treadle/aten.hpp"]:
        key.update(path.read_bytes())
    folder = Path(cpp_extension._get_build_directory(f"{_NAME}_{key.hexdigest()[:16]}", verbose=False))
    if (folder / "done").exists():
        return folder / f"{_NAME}.so"
    print(
        f"treadle: building the adapter for PyTorch {_VERSION}; this takes a few minutes, once",
        file=sys.stderr,
    )
    try:
        cpp_extension.load(
            _NAME,
            [str(path) for path in sources if path.suffix == ".cpp"],
            extra_cflags=["-O2", "-std=c++23", "-fvisibility=hidden"],
            extra_ldflags=[f"'-L{package / 'lib'}'", "-ltreadle", f"'-Wl,-rpath,{package / 'lib'}'"],
            extra_include_paths=[str(package / "include")],
            build_directory=str(folder),
        )
    except (RuntimeError, OSError) as error:
        raise Error(
            f"Treadle has no adapter for PyTorch {_VERSION}, and building one failed. With g++ 16 or "
            f"later installed, run:\n  {sys.executable} -m pip install ninja && "
            f'{sys.executable} -c "import treadle.torch"\nThe build said: {str(error)[-2000:]}'
        ) from error
    (folder / "done").touch()
    return folder / f"{_NAME}.so"


def _load() -> Any:
    bundled = _HERE / _VERSION / f"{_NAME}.so"
    spec = importlib.util.spec_from_file_location(_NAME, bundled if bundled.exists() else _build())
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


adapter = _load()
