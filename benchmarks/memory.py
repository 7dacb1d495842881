"""Peak memory with a full replay: in training, in more training, and through two checkpoints.

    python -m benchmarks.memory

It needs 10 GB of memory.
"""

from benchmarks.worker import Worker, recording


def main() -> None:
    print("| agent | replay | budget | training | 20 s later | saved twice | one save |")
    print("|---" * 7 + "|")
    with recording() as recorded:
        for agent, capacity in [("gm_dqn", 10**5), ("mmdqn", 10**5), ("mmdqn", 10**6)]:
            worker = Worker(recorded, agent, [f"replay_capacity = {capacity}"])
            peaks = [7300 * capacity + 1.5e9]
            for seconds in (10, 20):
                worker.ask("rate", seconds)
                peaks.append(worker.ask("peak_bytes"))
            save = min(worker.ask("checkpoint_seconds") for _ in range(2))
            peaks.append(worker.ask("peak_bytes"))
            worker.close()
            sizes = " | ".join(f"{peak / 1e9:.2f} GB" for peak in peaks)
            print(f"| {agent} | {capacity:,} | {sizes} | {save:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
