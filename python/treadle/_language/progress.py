import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """On a terminal, counts the seconds of work that lasts longer than one."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    done = threading.Event()

    def count() -> None:
        seconds = 0
        while not done.wait(1):
            seconds += 1
            print(f"\r{activity}: {seconds} s", end="", file=sys.stderr, flush=True)
        if seconds:
            print(file=sys.stderr)

    counter = threading.Thread(target=count)
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()
