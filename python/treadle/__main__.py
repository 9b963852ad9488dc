"""Starts the `treadle` command, which is a native program inside this package, but for `generate`."""

import os
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["generate"]:
        from treadle._language.command import generate

        sys.exit(generate(sys.argv[2:]))
    os.execv(Path(__file__).parent / "bin" / "treadle", ["treadle", *sys.argv[1:]])


if __name__ == "__main__":
    main()
