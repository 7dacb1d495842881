"""Runs exported programs through JAX's XLA client: their distance from the CPU's, and speed."""

import argparse
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend

from benchmarks.gpu import PEERS, PRECISIONS, Exported, sample

# The largest relative errors that pass. TF32 keeps 10 bits of each factor and bfloat16 keeps 7,
# which can also change a ReLU's side or the target's action.
TOLERANCES = {"float32": 1e-3, "tf32": 5e-2, "bfloat16": 2e-1}
COLUMNS = (
    "agent | program | error in float32 | error with TF32 | ms in float32 | ms with TF32 "
    "| speed against QR-DQN (quartiles) | ms with the input's transfer | MB | checksum"
)


class Program:
    def __init__(self, exported: Exported, precision: str) -> None:
        self._exported = exported
        self.is_in_use = precision == "float32" or exported.uses_tf32
        self._executable = backend.get_backend().compile_and_load(
            # TensorFlow leaves in copies, which StableHLO writes as conversions to the same type.
            exported.texts[precision].replace("mhlo.copy", "stablehlo.convert"),
            jax.devices()[:1],
            backend.get_compile_options(num_replicas=1, num_partitions=1),
        )

    def first_results(self) -> list[np.ndarray]:
        self._variables = [jax.device_put(x.copy()) for x in self._exported.variables.values()]
        return [np.array(output) for output in self._call()]

    def error(self) -> float:
        """Relative, in the result or the layer's gradient where it is worst."""
        results = self.first_results()
        pairs = [(sample(results[at]), cpu) for at, cpu in self._exported.expected.items()]
        return np.max([np.linalg.norm(ours - cpu) / np.linalg.norm(cpu) for ours, cpu in pairs])

    def checksum(self) -> str:
        """Of every bit of the results, to compare with another run's. Or that two calls differ."""
        found = {zlib.crc32(b"".join(x.tobytes() for x in self.first_results())) for _ in range(3)}
        return f"{found.pop():08x}" if len(found) == 1 else "varies"

    def megabytes(self) -> float:
        sizes = self._executable.get_compiled_memory_stats()
        kept = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return (kept + sizes.temp_size_in_bytes) / 1e6

    def milliseconds(self, transfers: bool = False, calls: int = 30) -> float:
        """The host waits for each action, but not for each update."""
        given = None if transfers else jax.block_until_ready(self._transfer())
        started = time.perf_counter()
        for _ in range(calls):
            outputs = self._call(given)
            if not self._exported.changed:
                outputs[0].block_until_ready()
        jax.block_until_ready(outputs)
        return 1000 * (time.perf_counter() - started) / calls

    def _transfer(self) -> list[Any]:
        return [jax.device_put(each) for each in self._exported.given]

    def _call(self, given: list[Any] | None = None) -> list[Any]:
        outputs = self._executable.execute([*(given or self._transfer()), *self._variables])
        for output, place in self._exported.changed.items():
            self._variables[place] = outputs[output]
        return outputs


def compiled(path: Path) -> list[Program]:
    exported = Exported.load(path)
    return [Program(exported, precision) for precision in PRECISIONS]


def timings(programs: list[Program], peer: Program | None) -> list[str]:
    """They take turns with one another, and with the peer's program for the same job."""
    everyone = [*programs, *([peer] if peer else [])]
    times = np.array([[each.milliseconds() for each in everyone] for _ in range(10)])[1:]
    low, median, high = np.percentile(times[:, -1] / times[:, 1], [25, 50, 75])
    ratio = f"{median:.2f} ({low:.2f}-{high:.2f})" if peer else ""
    whole = np.median([programs[1].milliseconds(transfers=True) for _ in range(3)])
    return [*(f"{each:.2f}" for each in np.median(times[:, :2], 0)), ratio, f"{whole:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="AGENT")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    patterns = [f"{name}.*.npz" for name in options.names or "*"]
    paths = sorted(path for pattern in patterns for path in options.folder.glob(pattern))
    if not paths:
        sys.exit(f"{options.folder} has no such programs. Run benchmarks.gpu.export first.")
    paths.sort(key=lambda path: not path.name.startswith(PEERS[0]))
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}", flush=True)
    # Nothing compiles while anything is timed.
    with ThreadPoolExecutor() as pool:
        everything = dict(zip(paths, pool.map(compiled, paths), strict=True))
    print(f"| {COLUMNS} |\n" + "|---" * 10 + "|")
    failed, peers = [], {}
    for path, programs in everything.items():
        name, job = path.stem.split(".")
        errors = [each.error() for each in programs]
        for precision, program, error in zip(PRECISIONS, programs, errors, strict=True):
            tolerance = TOLERANCES["bfloat16" if "bfloat16" in name else precision]
            if program.is_in_use and not error <= tolerance:
                failed.append(f"{name} {job} {precision}")
        cells = [name, job, *(f"{x:.1e}" for x in errors), *timings(programs, peers.get(job))]
        cells += [f"{programs[1].megabytes():.0f}", programs[1].checksum()]
        print(f"| {' | '.join(cells)} |", flush=True)
        if name == PEERS[0]:
            peers[job] = programs[1]
    sys.exit(f"Differ from the CPU: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
