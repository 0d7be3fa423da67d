#!/usr/bin/env python
"""Runs the benchmark in `benchmarks/`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.timing import main

if __name__ == "__main__":
    main()
