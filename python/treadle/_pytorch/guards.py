"""A trace holds only at some sizes, since Python may have branched on them. This makes those conditions
nodes of the graph, so that a run at other sizes is refused."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.utils._sympy.printers import PythonPrinter

from treadle._core import UnsupportedError

type Size = Node | int

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.And: torch.sym_min,
    ast.Or: torch.sym_max,
}
_FUNCTIONS = {"min": torch.sym_min, "max": torch.sym_max}


def require(condition: int) -> None:
    """Stands in a graph for a size that must not be negative."""


class _Builder:
    """Turns Python's text into arithmetic on sizes. What is true is a size that is not negative."""

    def __init__(self, graph: torch.fx.Graph, inputs: list[Node]) -> None:
        self._graph = graph
        self._inputs = inputs
        self.symbols: dict[str, Size] = {}

    def require(self, text: str) -> None:
        self._call(require, self.build(text))

    def build(self, text: str) -> Size:
        try:
            return self._size(ast.parse(text, mode="eval").body)
        except (KeyError, SyntaxError) as error:
            raise UnsupportedError(f"the trace holds only where {text}, which cannot be checked") from error

    def _call(self, function: Callable[..., Any], *arguments: Size) -> Node:
        return self._graph.call_function(function, arguments)

    def _fold(self, function: Callable[..., Any], parts: Iterable[ast.expr]) -> Size:
        return functools.reduce(functools.partial(self._call, function), map(self._size, parts))

    def _input(self, path: ast.expr) -> Node:
        """L['x'][0]['Key'] is the placeholder x_0_key."""
        words = re.findall(r"\w+", ast.unparse(path).lower())[1:]
        if words[0] == "flat_args":
            return self._inputs[int(words[1])]
        names = {node.name: node for node in self._inputs}
        return names.get(name := "_".join(words)) or names[f"{name}_1"]

    def _compare(self, kind: ast.cmpop, left: ast.expr, right: ast.expr) -> Size:
        at_least, at_most = self._fold(operator.sub, (left, right)), self._fold(operator.sub, (right, left))
        equal = self._call(torch.sym_min, at_least, at_most)
        holds = {ast.GtE: at_least, ast.LtE: at_most, ast.Eq: equal}
        fails = {ast.Lt: at_least, ast.Gt: at_most, ast.NotEq: equal}
        return holds.get(type(kind)) or self._call(operator.sub, -1, fails[type(kind)])

    def _size(self, tree: ast.expr) -> Size:
        match tree:
            case ast.Constant(int(value)):
                return value
            case ast.Name(name):
                return self.symbols[name]
            case ast.Subscript(ast.Call(ast.Attribute(path, "size")), ast.Constant(int(axis))):
                return self._call(torch.ops.aten.sym_size.int, self._input(path), axis)
            case ast.Subscript(ast.Name() | ast.Subscript()):
                return self._input(tree)
            case ast.UnaryOp(ast.USub() | ast.Not() as kind, operand):
                return self._call(operator.sub, -1 if isinstance(kind, ast.Not) else 0, self._size(operand))
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if 0 < power <= 8:
                return self._fold(operator.mul, [base] * power)
            case ast.BinOp(left, kind, right):
                return self._fold(_ARITHMETIC[type(kind)], (left, right))
            case ast.BoolOp(kind, values):
                return self._fold(_ARITHMETIC[type(kind)], values)
            case ast.Call(ast.Name(name), values):
                return self._fold(_FUNCTIONS[name], values)
            case ast.Compare(left, [kind], [right]):
                return self._compare(kind, left, right)
        raise KeyError(tree)


def add_guards(graph: torch.fx.Graph, inputs: list[Node], guards: Iterable[str]) -> None:
    """`inputs` are the user's placeholders, and `guards` the conditions that torch.export has noted."""
    extents = [
        (extent.node.expr, f"L['flat_args'][{i}].size()[{axis}]")
        for i, node in enumerate(inputs)
        for axis, extent in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if isinstance(extent, torch.SymInt)
    ]
    builder = _Builder(graph, inputs)
    with graph.inserting_before(graph.output_node()):
        # An extent such as 2 * n + 1 gives n its value, if no extent is n itself.
        for expression, source in sorted(extents, key=lambda extent: not extent[0].is_Symbol):
            offset, term = expression.as_coeff_Add()
            factor, symbol = term.as_coeff_Mul()
            if symbol.is_Symbol and symbol.name not in builder.symbols:
                builder.symbols[symbol.name] = builder.build(f"({source} - {offset}) // {factor}")
        for expression, source in extents:
            builder.require(f"{source} == {PythonPrinter().doprint(expression)}")
        # Inputs are always dense.
        for guard in guards:
            if ".stride()" not in guard and ".storage_offset()" not in guard:
                builder.require(guard)
