#!/usr/bin/env python
"""`humanparse train`: MMSegmentation's own train.py, with all its flags."""

import sys

from mmseg_humanparse.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
