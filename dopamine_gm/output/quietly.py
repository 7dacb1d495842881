"""`python -m dopamine_gm.output.quietly MODULE ARGS` runs a module without import notices."""

import runpy
import sys

from dopamine_gm.output import notices

if __name__ == "__main__":
    notices.import_dopamine()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
