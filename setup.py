import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "dopamine_gm/__init__.py").read_text())[0]

# Dopamine 4.0.9 bounds nothing and no longer changes, so its libraries are bounded here.
TENSORFLOW = ">=2.22,<2.23"
JAX = ">=0.12,<0.13"

setup(
    name="dopamine-gm",
    version=VERSION,
    description="Gaussian-mixture and multiquadric distributional RL agents for Dopamine",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    license_files=["LICENSE"],
    python_requires=">=3.14,<3.15",  # TensorFlow and ale-py have no build for 3.15.
    packages=find_packages(include=["dopamine_gm*", "gin_configs*"]),
    package_data={"": ["*.gin", "*.csv", "*.html"]},
    entry_points={"console_scripts": ["dopamine-gm = dopamine_gm.cli:main"]},
    # Dopamine is installed apart, with --no-deps, as it asks for pygame, which has no build for
    # Python 3.14. Its requirements are here, with pygame-ce, and an OpenCV that needs no libGL.
    install_requires=[
        f"tensorflow{TENSORFLOW}",
        "keras>=3.16,<4",
        f"jax{JAX}",
        "flax>=0.12,<0.13",
        "optax>=0.2,<0.3",
        "gin-config>=0.5,<0.6",
        "pot>=0.9.7,<0.10",
        "ale-py>=0.12,<0.13",
        "numpy>=2.5,<2.6",  # TensorFlow 2.22 fails at its import with NumPy 2.6.
        "gym==0.25.2",
        "pygame-ce>=2.5,<3",
        "tf-slim>=1.1,<2",
        "tensorflow-probability>=0.25,<0.26",
        # Dopamine imports these two without declaring them.
        "chex>=0.1.90,<0.2",
        f"tensorboard{TENSORFLOW}",
        "gymnasium>=1.3,<2",
        "minatar>=1.0.15,<2",
        "opencv-python-headless>=5,<6",
        "filelock>=4,<5",
        "psutil>=7,<8",
        "tqdm>=4.66,<5",
        "scipy>=1.18,<2",
        "pandas>=3,<4",
        "pyarrow>=22",
        "matplotlib>=3.11,<4",
        "jinja2>=3.1,<4",
        "submitit>=1.5.4,<2",  # Earlier ones need pkg_resources.
        "imageio-ffmpeg>=0.6,<1",
    ],
    extras_require={
        # From 9.11 on, cuDNN has dropped the V100, P100 and GTX 10xx (jax-ml/jax#30663).
        "gpu": [f"tensorflow[and-cuda]{TENSORFLOW}", f"jax[cuda12]{JAX}", "nvidia-cudnn-cu12<9.11"],
        "multi-objective": ["mo-gymnasium>=1.3,<2"],
        "minari": ["minari[hdf5]>=0.5.3,<0.7"],
        "dev": [
            *("build", "hypothesis", "mpmath", "mypy", "pytest", "pytest-xdist", "ruff"),
            *("minigrid", "minari[hdf5]"),  # a task and a form of logs for the tests
            "wandb",  # for the manual's example of a callback
        ],
    },
)
