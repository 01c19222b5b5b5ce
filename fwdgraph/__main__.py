import sys

from fwdgraph.cli import main

sys.exit(main())
