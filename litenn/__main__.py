"""`python -m litenn`, which is the same as the command `litenn`."""

import sys

from litenn.tools.commands import main

if __name__ == "__main__":
    sys.exit(main())
