"""Which NVIDIA GPUs a process was given, and why a library may not see them."""

import ctypes
import importlib.metadata
import itertools
import os
import shutil
import subprocess
from pathlib import Path

# Set by a sweep for the cells that it hands a GPU. Their own gin settings win over it.
DEVICE_VARIABLE = "DOPAMINE_GM_DEVICE"
_CUDA_PACKAGES = {"TensorFlow": "nvidia-cudnn-cu12", "JAX": "jax-cuda12-plugin"}


def given_gpus() -> list[str]:
    """Those in CUDA_VISIBLE_DEVICES, or else all that the driver lists."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA stops at the first entry that names no GPU, such as -1.
        entries = (entry.strip() for entry in visible.split(","))
        return list(
            itertools.takewhile(lambda e: e.isdigit() or e[:4] in ("GPU-", "MIG-"), entries)
        )
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True)
    return [] if listed.returncode else listed.stdout.split()


def expects_gpu() -> bool:
    """Whether there is one that the user has not hidden, even if nvidia-smi fails on it."""
    hidden_or_given = "CUDA_VISIBLE_DEVICES" in os.environ
    return bool(given_gpus()) or (not hidden_or_given and any(Path("/dev").glob("nvidia[0-9]*")))


def why_unusable(library: str) -> str:
    """For 'TensorFlow' or 'JAX', which lists no GPU: the likeliest cause, and its remedy."""
    if not expects_gpu():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return "No NVIDIA GPU was found here. On a cluster, ask for one."
        return f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides every GPU. Unset it."
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        try:
            ctypes.CDLL(name)
        except OSError:
            return (
                f"The driver's {name} cannot be loaded. Install NVIDIA's driver, or start the "
                "container with its GPUs."
            )
    if not any(importlib.metadata.distributions(name=_CUDA_PACKAGES[library])):
        return (
            f"{library}'s CUDA libraries are not installed. Run GPU=1 ./run.sh setup, or install "
            "the package's gpu extra."
        )
    return f"Run with TF_CPP_MIN_LOG_LEVEL=0 to see {library}'s own reason."
