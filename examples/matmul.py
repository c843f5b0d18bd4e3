"""A float32 matrix product, taken step by step from plain loops to near the machine's peak.

Usage: matmul.py [SIZE]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright import te

# A tile of sums should fill most of the vector registers: 24 of 32 with AVX-512, else 12 of 16.
LANES, VECTORS = (16, 4) if "avx512f" in Path("/proc/cpuinfo").read_text() else (8, 2)
ROWS = 6


def define(size: int) -> tuple[te.Tensor, te.Tensor, te.Tensor]:
    A = te.placeholder((size, size), name="A")
    B = te.placeholder((size, size), name="B")
    k = te.reduce_axis(size)
    return A, B, te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")


def spell_out_tile(s: tw.Schedule, row: tw.Loop, column: tw.Loop) -> None:
    vector, lane = s.split(column, [None, LANES])
    s.unroll(row)
    s.unroll(vector)
    s.vectorize(lane)


def steps(A: te.Tensor, B: te.Tensor, C: te.Tensor) -> Iterator[tuple[str, tw.Schedule]]:
    s = tw.Schedule([A, B], [C])
    yield "plain loops", s

    i, j, k = s.get_loops(C)
    s.reorder(k, j)
    yield "walk B along its rows", s

    s.vectorize(s.split(j, [None, LANES])[1])
    yield "vectorize", s

    # So far each multiply-add loads and stores C. With a tile of C in registers for the whole of k,
    # each number that is loaded serves several of them.
    s = tw.Schedule([A, B], [C])
    sums = s.cache_write(C)
    i, j = s.get_loops(C)
    tile, panel, row, column = s.tile(i, j, ROWS, VECTORS * LANES)
    s.reorder(panel, tile)
    spell_out_tile(s, row, column)
    s.compute_at(sums, tile)
    *_, row, column, k = s.get_loops(sums)
    s.reorder(k, row, column)
    spell_out_tile(s, row, column)
    yield "keep a tile in registers", s

    # The rows of a panel of B lie far apart, and push one another out of the cache.
    packed = s.cache_read(B)
    s.compute_at(packed, panel)
    s.vectorize(s.get_loops(packed)[-1])
    yield "pack a panel of B", s

    s.unroll(s.split(k, [None, 4])[1])
    yield "unroll k", s

    s.parallel(panel)
    yield "use every core", s

    yield "the default", tw.auto_schedule([A, B], [C])


def main() -> None:
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    for name, schedule in steps(*define(size)):
        model = tw.build(schedule)
        np.testing.assert_allclose(model.run({"A": a, "B": b})[0], a @ b, atol=1e-5 * size)
        ms = model.benchmark({"A": a, "B": b}).min_ms
        print(f"{name:26} {ms:9.2f} ms {2e-6 * size**3 / ms:7.1f} GFLOP/s", flush=True)


if __name__ == "__main__":
    main()
