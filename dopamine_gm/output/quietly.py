"""`python -m dopamine_gm.output.quietly MODULE ARGS` runs a module without import notices."""

import runpy
import sys

from dopamine_gm import errors
from dopamine_gm.output import notices

if __name__ == "__main__":
    try:
        notices.import_dopamine()
    except errors.Error as error:
        sys.exit(f"Error: {error}")
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
