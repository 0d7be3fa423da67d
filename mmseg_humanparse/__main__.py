"""`python -m mmseg_humanparse`, which is how `torchrun -m` starts the command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
