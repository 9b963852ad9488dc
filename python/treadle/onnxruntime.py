"""Treadle as a plug-in execution provider of ONNX Runtime."""

from pathlib import Path


def library_path() -> str:
    """The file to give to `onnxruntime.register_execution_provider_library`."""
    return str(Path(__file__).parent / "lib" / "libtreadle_onnxruntime.so")
