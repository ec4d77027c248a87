"""`python -m tfrl`."""

import sys

from tfrl.cli import main

sys.exit(main())
