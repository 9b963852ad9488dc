"""The op harness: every row of the table, on every target, with static and with dynamic shapes."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness import Graph, check, f16
from op_table import CASES, In
from test_reductions import OPS as REDUCTIONS

ROOT = Path(__file__).parents[2]


def check_case(case, target, dynamic):
    g = Graph(case.opset)
    inputs = []
    for position, x in enumerate(case.inputs):
        if not isinstance(x, In):
            inputs.append(x)
            continue
        # Filters, and the coordinates in an index, have fixed sizes. Equal sizes share a name.
        fixed = not dynamic or (position == 1 and case.op in ("Conv", "GatherND", "ScatterND"))
        inputs.append(g.input(x.array, [n if fixed or n == 1 else f"size{n}" for n in x.array.shape]))
    outputs = getattr(g, case.op)(*inputs, outputs=case.outputs, **case.attributes)
    compiled = check(g, outputs, target, case.oracle)
    if compiled.outputs[0].dtype.kind == "f" and case.op != "Cast" and g.feeds:
        has_halves = any(np.asarray(x).dtype == f16 for x in g.feeds.values())
        assert (compiled.outputs[0].dtype == f16) == has_halves


@pytest.mark.parametrize("case", CASES, ids=str)
def test_op(case, target):
    check_case(case, target, dynamic=False)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_op_with_dynamic_shapes(case, driver):
    check_case(case, driver, dynamic=True)


def test_every_op_is_tested_and_documented():
    tables = "".join(path.read_text() for path in (ROOT / "src/frontends/onnx").glob("table_*.cpp"))
    supported = set(re.findall(r'^      \{"([A-Z]\w+)",', tables, re.MULTILINE))
    assert supported == {case.op for case in CASES} | set(REDUCTIONS)
    assert supported <= set(re.findall(r"\w+", (ROOT / "docs/ops.md").read_text()))
