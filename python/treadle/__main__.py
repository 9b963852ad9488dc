"""Starts the `treadle` command, a native program inside this package, and does its parts that need Python."""

import os
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["generate"]:
        from treadle._language.command import generate

        sys.exit(generate(sys.argv[2:]))
    if sys.argv[1:2] == ["compile-parsed"]:
        from treadle._saving import command

        sys.exit(command(sys.argv[2:]))
    # The program hands those parts to the first python3 on the path, which must be this one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    os.execv(Path(__file__).parent / "bin" / "treadle", ["treadle", *sys.argv[1:]])


if __name__ == "__main__":
    main()
