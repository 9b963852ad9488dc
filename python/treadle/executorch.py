"""Treadle as a delegate of ExecuTorch. Importing this registers the backend with ExecuTorch's runtime."""

import ctypes
import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data, tag_mutated_buffer
from executorch.runtime import Runtime
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from treadle._pytorch import graphs, programs
from treadle._saving import names, save_options

__all__ = ["TreadlePartitioner", "library_path"]

aten = torch.ops.aten


def library_path() -> str:
    """The backend, which a native app links or opens."""
    return str(Path(__file__).parent / "lib" / "libtreadle_executorch.so")


def _split_into_slices(node: Node) -> None:
    """ExecuTorch's verifier fixes the first axis of any op's list of results, and so a dynamic batch."""
    names = [argument.name for argument in graphs.schema_arguments(node)]
    given: Any = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    axis = given.get("dim", 0)
    unbinds = node.target == aten.unbind.int
    ends = [0, *itertools.accumulate(1 if unbinds else part.shape[axis] for part in node.meta["val"])]
    if not all(isinstance(end, int) for end in ends):
        return
    for user in list(node.users):
        i: Any = user.args[1]
        op, where = (aten.select.int, [i]) if unbinds else (aten.slice.Tensor, ends[i : i + 2])
        with node.graph.inserting_before(user):
            part = node.graph.call_function(op, (given["self"], axis, *where))
        name = user.name
        user.replace_all_uses_with(part, propagate_meta=True)
        node.graph.erase_node(user)
        part.name = name  # The program's signature knows its outputs by name.
    node.graph.erase_node(node)


class TreadleBackend(BackendDetails):  # type: ignore[misc]
    """ExecuTorch finds this by its name."""

    @staticmethod
    def preprocess(edge_program: ExportedProgram, compile_specs: list[CompileSpec]) -> PreprocessResult:
        targets = [spec.value.decode() for spec in compile_specs if spec.key == "target"]
        outputs = [f"output_{i}" for i, _ in enumerate(edge_program.graph_signature.user_outputs)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "part.treadle")
            programs.write(edge_program, outputs, path, save_options(targets, None), {})
            return PreprocessResult(path.read_bytes())


class TreadlePartitioner(Partitioner):  # type: ignore[misc]
    """Delegates each op that Treadle has, with the weights and the buffers that only those use.

    `driver` is stored in the program; with none, it runs on TREADLE_DRIVER or else the best device.
    `targets` are as for `treadle.compile`. With none, the device compiles each part as it is loaded.
    """

    def __init__(self, driver: str | None = None, *, targets: Iterable[str] = ()) -> None:
        super().__init__()
        settings = [("target", name) for name in names(targets)] + ([("driver", driver)] if driver else [])
        specs = [CompileSpec(key, value.encode()) for key, value in settings]
        self._delegation = DelegationSpec(TreadleBackend.__name__, specs)

    def transform_for_pre_decomposition(self, exported_program: ExportedProgram) -> ExportedProgram:
        graph = exported_program.graph
        for op in (aten.chunk.default, aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int):
            for node in graph.find_nodes(op="call_function", target=op):
                _split_into_slices(node)
        exported_program.graph_module.recompile()
        return exported_program

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[Any], None]:
        return programs.kept_whole(ep), None

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        support = create_op_support(lambda _, node: programs.can_build(node))
        finder = CapabilityBasedPartitioner(
            exported_program.graph_module, support, allows_single_node_partition=True
        )
        tags = {}
        for part in finder.propose_partitions():
            # Arithmetic on sizes alone is not worth a launch.
            if any(graphs.tensors_of(node) for node in part.nodes):
                tags[tag := f"treadle{part.id}"] = self._delegation
                for node in part.nodes:
                    node.meta["delegation_tag"] = tag
        tag_constant_data(exported_program)
        tag_mutated_buffer(exported_program)
        return PartitionResult(exported_program, tags)


# This loads the runtime's library, in which the backend then registers itself.
Runtime.get()
ctypes.CDLL(library_path())
