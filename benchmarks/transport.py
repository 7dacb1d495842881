"""The in-graph transport solver beside a loop over POT, on 32 problems of 5 by 5.

python -m benchmarks.transport
"""

import timeit

import numpy as np
import ot
import tensorflow as tf

from dopamine_gm.maths import transport


def main() -> None:
    solve = tf.function(transport.simplex, jit_compile=True, autograph=False)
    rng = np.random.default_rng(0)

    def one_batch() -> tuple[float, float]:
        supply, demand = rng.dirichlet(np.ones(5), (2, 32))
        cost = np.square(rng.normal(size=(32, 5, 1, 2)) - rng.normal(size=(32, 1, 5, 2))).sum(-1)
        tensors = [tf.constant(array) for array in (supply, demand, cost)]
        ours = timeit.repeat(lambda: solve(*tensors).plan.numpy(), number=1, repeat=9)
        theirs = timeit.repeat(
            lambda: list(map(ot.emd, supply, demand, cost, strict=True)), number=1, repeat=9
        )
        return np.median(ours), np.median(theirs)

    ours, theirs = np.transpose([one_batch() for _ in range(50)])
    low, median, high = np.percentile(theirs / ours, [25, 50, 75])
    print(
        f"simplex {np.median(ours) * 1e3:.2f} ms, POT {np.median(theirs) * 1e3:.2f} ms: "
        f"{median:.1f} times as fast (quartiles {low:.1f}-{high:.1f})"
    )


if __name__ == "__main__":
    main()
