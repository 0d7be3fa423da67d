"""`threads_at_exit.py FOLDER SCRIPT ...` runs a script, then writes the names of the threads it left running."""

import atexit
import os
import runpy
import sys
from contextlib import suppress
from pathlib import Path


def write_names(folder):
    with Path(folder, f"threads{os.environ['RANK']}.txt").open("w") as names:
        for thread in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # it has just ended
                names.write((thread / "comm").read_text())


if __name__ == "__main__":
    atexit.register(write_names, sys.argv[1])  # the first registered is the last to run
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
