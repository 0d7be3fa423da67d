#!/usr/bin/env python
"""`humanparse test`: MMSegmentation's own test.py, with all its flags."""

import sys

from mmseg_humanparse.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
