"""The op harness: every row of the table, on every target, with static and with dynamic shapes."""

import re
from pathlib import Path

import node_tests
import numpy as np
import pytest
import test_control
import test_random
import treadle
from further_ops import FURTHER_CASES
from harness import CHROMIUM, DRIVERS, Graph, Target, check, is_float, load, normal, onnxruntime_cpu
from language_ops import LANGUAGE_CASES
from op_table import CASES, In
from test_reductions import OPS as REDUCTIONS

ROOT = Path(__file__).parents[2]


def build_case(case, dynamic):
    g = Graph(case.opset)
    inputs = []
    for position, x in enumerate(case.inputs):
        if not isinstance(x, In):
            inputs.append(x)
            continue
        # Filters, and the coordinates in an index, have fixed sizes. Equal sizes share a name.
        fixed = not dynamic or (position == 1 and case.op in ("Conv", "GatherND", "ScatterND"))
        widths = (2, 4, 20, 32, 64, 80, 128, 200) if case.op == "Attention" else ()  # So have heads.
        inputs.append(
            g.input(x.array, [n if fixed or n in (1, *widths) else f"size{n}" for n in x.array.shape])
        )
    return g, getattr(g, case.op)(*inputs, outputs=case.outputs, **case.attributes)


def check_case(case, target, dynamic):
    g, outputs = build_case(case, dynamic)
    compiled = check(g, outputs, target, case.oracle, case.steps)
    dtype = compiled.outputs[0].dtype
    floats = [x.dtype for x in g.feeds.values() if is_float(x)]
    if floats and case.op != "Cast" and is_float(np.empty(0, dtype)):
        assert dtype == floats[0]


@pytest.mark.in_turns(always=DRIVERS[:1])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_op(case, target):
    check_case(case, target, dynamic=False)


@pytest.mark.in_turns(every=3)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_op_with_dynamic_shapes(case, driver):
    check_case(case, driver, dynamic=True)


@pytest.mark.in_turns
@pytest.mark.parametrize("case", LANGUAGE_CASES, ids=str)
def test_language_op(case, target):
    check_case(case, target, dynamic=False)


@pytest.mark.in_turns
@pytest.mark.parametrize("case", FURTHER_CASES, ids=str)
def test_further_op(case, driver):
    check_case(case, driver, dynamic=False)


def through_files(every):
    """Cases with targets in turn, for `./dev test`, and all the other pairs for `./dev conformance`."""
    targets = [CHROMIUM, Target("vulkan", saved=True), Target("chromium", ("subgroups",), saved=True)]
    pairs = [(case, dynamic) for case in CASES for dynamic in (False, True)]
    pairs += [(case, False) for case in LANGUAGE_CASES + FURTHER_CASES]
    return [
        pytest.param(
            case,
            target,
            dynamic,
            id=f"{case}-{target}-{'dynamic' if dynamic else 'static'}",
            marks=() if number % every == turn else pytest.mark.conformance,
        )
        for number, (case, dynamic) in enumerate(pairs)
        for turn, target in enumerate(targets)
    ]


@pytest.mark.parametrize(("case", "target", "dynamic"), through_files(every=59))
def test_op_through_a_file(case, target, dynamic):
    try:
        check_case(case, target, dynamic)
    except treadle.UnsupportedError as error:
        assert target.driver == "chromium" and case.op in ("MaxRoiPool", "RoiAlign", "Unique")
        assert "a shape or a branch depends on the value" in str(error)


def test_every_op_is_tested_and_documented():
    """An op with no row here gets the first and the last of ONNX's own tests of it."""
    tables = "".join(path.read_text() for path in (ROOT / "src/frontends/onnx").glob("table_*.cpp"))
    supported = set(re.findall(r'(?:^      |\}, )\{"(?:[a-z.]+)?([A-Z]\w+)",', tables, re.MULTILINE))
    with_rows = {case.op for case in CASES + LANGUAGE_CASES + FURTHER_CASES} | set(REDUCTIONS)
    assert with_rows <= supported
    elsewhere = {*test_random.OPS, *re.findall(r"\w*(?:Sequence|Optional)\w*", test_control.SEQUENCES)}
    for op in sorted(supported - with_rows - elsewhere | {"DynamicQuantizeLinear", "HammingWindow", "Selu"}):
        cases = [x for x in node_tests.cases() if node_tests.ops_of(x) == {op} and "uint64" not in x.name]
        for case, driver in zip((cases[0], cases[-1]), (DRIVERS[0], DRIVERS[-1]), strict=True):
            node_tests.check(case, driver.driver)
    assert supported <= set(re.findall(r"\w+", (ROOT / "docs/ops.md").read_text()))


@pytest.mark.parametrize("count", [2, "images"])
def test_regions_and_their_images_may_be_counted_differently(count, driver):
    g = Graph()
    regions = g.input(np.float32([[0, 1, 4, 5], [2, 0, 5, 3]]), ["regions", 4])
    y = g.RoiAlign(g.input(normal(2, 3, 6, 6)), regions, g.input(np.int64([1, 0]), [count]), sampling_ratio=2)
    check(g, y, driver, oracle=onnxruntime_cpu, steps=3)


def test_a_shape_of_thousands_of_axes_is_refused(driver):
    g = Graph()
    y = g.Reshape(normal(1), g.input(np.ones(4000, np.int64)))
    with pytest.raises(treadle.UnsupportedError, match="4000 axes"):
        load(g.model(y), driver).run(g.feeds)


def test_a_range_refuses_the_least_step(driver):
    g = Graph()
    y = g.Range(np.int64(0), np.int64(5), np.int64(-(2**63)))
    with pytest.raises(treadle.Error, match="no opposite"):
        load(g.model(y), driver).run({})
