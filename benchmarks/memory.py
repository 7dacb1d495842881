"""Peak memory with a full replay: in training, in more training, and through two checkpoints.

    python -m benchmarks.memory

It needs 10 GB of memory.
"""

from benchmarks.worker import Worker, recording

CASES = [("gm_dqn", 10**5, 1), ("gm_dqn", 10**5, 16), ("mmdqn", 10**6, 1), ("mmdqn", 10**6, 16)]


def main() -> None:
    print(
        "| agent | replay | environments | budget | training | 20 s later | saved twice | one save "
        "| emulators' processes |\n" + "|---" * 9 + "|"
    )
    with recording() as recorded:
        for agent, capacity, width in CASES:
            bindings = [f"replay_capacity = {capacity}", f"ResumableRunner.num_envs = {width}"]
            worker = Worker(recorded, agent, bindings)
            peaks = [7300 * capacity + 1.5e9]
            for seconds in (10, 20):
                worker.ask("rate", seconds)
                peaks.append(worker.ask("peak_bytes"))
            save = min(worker.ask("checkpoint_seconds") for _ in range(2))
            peaks.append(worker.ask("peak_bytes"))
            emulators = worker.ask("emulator_bytes")
            worker.close()
            sizes = " | ".join(f"{peak / 1e9:.2f} GB" for peak in peaks)
            rest = f"{save:.1f} s | {emulators / 1e9:.2f} GB"
            print(f"| {agent} | {capacity:,} | {width} | {sizes} | {rest} |", flush=True)


if __name__ == "__main__":
    main()
