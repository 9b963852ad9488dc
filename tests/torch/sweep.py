"""Runs all of OpInfo on the device of TREADLE_DRIVER, and keeps the verdicts in a JSON file."""

import argparse
import json
import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import opinfo
import torch

COLUMNS = ("float32", "gradients", "float16", "bfloat16", "int64", "bool", "complex64")


def case(column):
    return (torch.float32, True) if column == "gradients" else (getattr(torch, column), False)


def run(job):
    name, column = job
    torch.set_num_threads(1)
    start = time.monotonic()
    return *opinfo.check(name, *case(column)), time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file", type=Path, help="verdicts that it already holds are kept, unless they are wrong"
    )
    parser.add_argument("--columns", nargs="+", default=COLUMNS)
    parser.add_argument("--entries", default="", help="a regular expression; these are run again")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    options.file.parent.mkdir(parents=True, exist_ok=True)
    properties = torch.treadle.get_device_properties()
    device = f"{properties.driver} on {properties.name}"
    verdicts = json.loads(options.file.read_text())["verdicts"] if options.file.exists() else {}
    jobs = [
        (name, column)
        for column in options.columns
        for name, entry in opinfo.ENTRIES.items()
        if opinfo.applies(entry, *case(column))
        and (
            re.search(options.entries, name)
            if options.entries
            else verdicts.get(column, {}).get(name, ["wrong"])[0] == "wrong"
        )
    ]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for (name, column), (verdict, detail, seconds) in zip(jobs, pool.map(run, jobs), strict=True):
            verdicts.setdefault(column, {})[name] = [verdict, detail]
            options.file.write_text(json.dumps({"device": device, "verdicts": verdicts}))
            if verdict == "wrong" or seconds > 20:
                print(f"{column} {name}: {verdict} after {seconds:.0f} s {detail}", flush=True)
    for column, results in verdicts.items():
        print(
            column,
            {
                kind: sum(v == kind for v, _ in results.values())
                for kind in ("pass", "random", "refused", "wrong")
            },
        )
    return any(verdict == "wrong" for results in verdicts.values() for verdict, _ in results.values())


if __name__ == "__main__":
    sys.exit(main())
