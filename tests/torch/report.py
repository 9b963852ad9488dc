"""Rewrites the OpInfo section of docs/ops.md from the files of sweep.py, and fails if they fall short."""

import json
import sys
import textwrap
from pathlib import Path

import opinfo
from sweep import COLUMNS

PAGE = Path(__file__).parents[2] / "docs/ops.md"
START, END = "<!-- ./dev conformance writes from here -->\n", "<!-- to here -->\n"
LEAST = {"float32": 640, "gradients": 500}


def with_verdict(verdicts, wanted):
    return {name for name, (verdict, _) in verdicts.items() if verdict == wanted}


def paragraph(lead, names):
    text = f"{lead}: {', '.join(f'`{name}`' for name in sorted(names))}."
    return textwrap.fill(text, 115, break_long_words=False) + "\n"


def section(runs):
    def anywhere(column, verdict):
        return set().union(*(with_verdict(run["verdicts"][column], verdict) for run in runs))

    yield f"| entries that pass | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}"
    for run in runs:
        counts = (len(with_verdict(run["verdicts"][column], "pass")) for column in COLUMNS)
        yield f"| {run['device']} | {' | '.join(map(str, counts))} |"
    yield f"| of those that the CPU has | {' | '.join(str(len(runs[0]['verdicts'][x])) for x in COLUMNS)} |\n"

    yield "### Entries that are refused\n"
    refused = anywhere("float32", "refused")
    yield paragraph("On some or all of their float32 samples", refused)
    for column in COLUMNS[1:]:
        if column != "complex64" and (further := anywhere(column, "refused") - refused):
            yield paragraph(f"For {column}, also", further)

    yield "### Entries that are not counted\n"
    yield paragraph("These run, but draw other random numbers than the CPU", anywhere("float32", "random"))

    yield "### Exceptions\n"
    yield "| entry | for | rtol | atol | reason |\n|---|---|---|---|---|"
    for (name, kind), ((rtol, atol), reason) in opinfo.EXCEPTIONS.items():
        yield f"| `{name}` | {str(kind).removeprefix('torch.')} | {rtol:g} | {atol:g} | {reason} |"
    yield ""
    yield paragraph(
        "Among equal elements these may name any, so the elements named are compared", opinfo.TIES
    )
    yield paragraph(
        "The signs of these factors are not defined, so their products are compared", opinfo.FACTORS
    )
    yield paragraph("These give their values in any order, so they are sorted", opinfo.SPECTRA)
    yield paragraph("These have no defined values, so shapes and dtypes are compared", opinfo.UNINITIALISED)
    yield paragraph("These give float32 statistics for narrower inputs, as on CUDA", opinfo.WIDE_STATISTICS)


def shortfalls(run):
    for column, verdicts in run["verdicts"].items():
        if wrong := with_verdict(verdicts, "wrong"):
            yield f"{run['device']}, {column}: wrong results from {sorted(wrong)}"
        if len(with_verdict(verdicts, "pass")) < LEAST.get(column, 0):
            yield f"{run['device']}, {column}: fewer than {LEAST[column]} entries pass"


def main():
    runs = [json.loads(Path(name).read_text()) for name in sys.argv[1:]]
    before, _, rest = PAGE.read_text().partition(START)
    PAGE.write_text(before + START + "\n" + "\n".join(section(runs)) + "\n" + END + rest.partition(END)[2])
    return "\n".join(line for run in runs for line in shortfalls(run)) or 0


if __name__ == "__main__":
    sys.exit(main())
