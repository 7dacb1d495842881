"""Drops the notices that TensorFlow and Gym print as they are imported, and nothing else."""

import contextlib
import importlib
import io
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator

from dopamine_gm.basics import requirement

_NOTICE = re.compile(rb"oneDNN custom operations|absl::InitializeLog")


@contextlib.contextmanager
def dropped() -> Iterator[None]:
    """Holds back standard error, where C++ writes too, and passes the rest on afterwards."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Dopamine imports Gym, which prints to sys.stderr. In a notebook that is not the file below.
    with contextlib.redirect_stderr(io.StringIO()):
        importlib.import_module("gym")
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as original:
        sys.stderr.flush()
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), 2)
            held.seek(0)
            original.writelines(line for line in held if not _NOTICE.search(line))
    # Dopamine's train command calls a deprecated function.
    logging.getLogger("tensorflow").addFilter(
        lambda record: "disable_resource_variables" not in record.getMessage()
    )


def import_dopamine(*others: str) -> None:
    requirement.check()
    # The second quiets gin, which would log its search for the file that imports the plugin.
    names = ("dopamine.discrete_domains.run_experiment", "dopamine_gm.config.loading", *others)
    with dropped():
        for name in names:
            importlib.import_module(name)
