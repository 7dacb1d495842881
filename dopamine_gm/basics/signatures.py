"""The parameters of functions and classes that users write."""

import annotationlib
import inspect
from collections.abc import Callable


def of(function: Callable) -> inspect.Signature:
    """Its annotations may name things that only a type checker imports."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
