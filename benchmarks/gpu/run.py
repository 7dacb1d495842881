"""Runs exported programs through JAX's XLA client: their distance from the CPU's, and speed."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend

from benchmarks.gpu import first_value, sample

# The largest relative errors that pass. TF32 keeps 10 bits of each factor and bfloat16 keeps 7,
# which can also change a ReLU's side or the target's action.
TOLERANCES = {"float32": 1e-3, "tf32": 5e-2, "bfloat16": 2e-1}


class Program:
    def __init__(self, path: Path, precision: str, given: np.ndarray) -> None:
        self._stored, self._given = dict(np.load(path)), given
        description = json.loads(self._stored["description"].item())
        self._shapes = description["arguments"]
        self._changed = {int(output): index for output, index in description["changed"].items()}
        self._executable = backend.get_backend().compile_and_load(
            description["programs"][precision],
            jax.devices()[:1],
            backend.get_compile_options(num_replicas=1, num_partitions=1),
        )

    def error(self) -> float:
        """Relative, of the actions' values, or of the gradient in the layer where it is worst."""
        self._variables = [
            jax.device_put(
                self._stored[f"before/{name}"]
                if f"before/{name}" in self._stored
                else first_value(name, tuple(shape))
            )
            for name, shape in self._shapes.items()
        ]
        outputs = self._call()
        if not self._changed:
            pairs = [(np.asarray(outputs[1]), self._stored["result/1"])]
        else:
            # After one step, Adam's first moment is a tenth of the gradient.
            pairs = [
                (sample(np.asarray(variable)), self._stored[f"after/{name}"])
                for name, variable in zip(self._shapes, self._variables, strict=True)
                if f"after/{name}" in self._stored
            ]
        return np.max([np.linalg.norm(ours - cpu) / np.linalg.norm(cpu) for ours, cpu in pairs])

    def milliseconds(self, calls: int = 30) -> float:
        """With the input's transfer. The host waits for each action, but not for each update."""
        times = []
        for _ in range(7):
            started = time.perf_counter()
            for _ in range(calls):
                outputs = self._call()
                if not self._changed:
                    np.asarray(outputs[0])
            jax.block_until_ready(outputs)
            times.append(1000 * (time.perf_counter() - started) / calls)
        return float(np.median(times))

    def _call(self) -> list[Any]:
        outputs = self._executable.execute([jax.device_put(self._given), *self._variables])
        for output, index in self._changed.items():
            self._variables[index] = outputs[output]
        return outputs


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    folder = Path(sys.argv[1])
    inputs = dict(np.load(folder / "inputs.npz"))
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    print("| agent | program | error in float32 | error with TF32 | ms with TF32 |")
    print("|---" * 5 + "|")
    failed = []
    for name in sorted({path.name.split(".")[0] for path in folder.glob("*.*.npz")}):
        jobs = [job for job in inputs if (folder / f"{name}.{job}.npz").exists()]
        with ThreadPoolExecutor() as pool:
            programs = {
                (job, precision): pool.submit(
                    Program, folder / f"{name}.{job}.npz", precision, inputs[job]
                )
                for job in jobs
                for precision in ("float32", "tf32")
            }
        for job in jobs:
            errors = {p: programs[job, p].result().error() for p in ("float32", "tf32")}
            for precision, error in errors.items():
                kind = "bfloat16" if "bfloat16" in name and "update" in job else precision
                if not error <= TOLERANCES[kind]:
                    failed.append(f"{name} {job} {precision}")
            cells = " | ".join(f"{error:.1e}" for error in errors.values())
            speed = programs[job, "tf32"].result().milliseconds()
            print(f"| {name} | {job} | {cells} | {speed:.2f} |", flush=True)
    sys.exit(f"Differ from the CPU: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
