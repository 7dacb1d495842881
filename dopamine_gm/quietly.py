"""`python -m dopamine_gm.quietly MODULE ARGS` runs Dopamine's module without import notices."""

import importlib
import runpy
import sys

from dopamine_gm.output import notices

if __name__ == "__main__":
    with notices.dropped():
        importlib.import_module("dopamine.discrete_domains.run_experiment")
        # It quiets gin, which would log its search for the file that imports the plugin.
        importlib.import_module("dopamine_gm.config.loading")
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
