import sys

from dopamine_gm.cli import main

sys.exit(main())
