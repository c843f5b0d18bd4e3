"""A 3x3 box blur under plain loops, a schedule written by hand, and the default."""

import numpy as np
import numpy.typing as npt

import tilewright as tw
from tilewright import te

HEIGHT, WIDTH = 2560, 1920
Image = npt.NDArray[np.uint16]


def define() -> tuple[te.Tensor, te.Tensor, te.Tensor]:
    A = te.placeholder((HEIGHT + 8, WIDTH + 2), "uint16", name="A")
    r, c = te.reduce_axis(3, "r"), te.reduce_axis(3, "c")
    B = te.compute((HEIGHT, WIDTH), lambda y, x: te.sum(A[y + r, x + c], axis=(r, c)), name="B")
    C = te.compute(B.shape, lambda y, x: B[y, x] // 9, name="C")
    return A, B, C


def by_hand(A: te.Tensor, B: te.Tensor, C: te.Tensor, parallel: bool = True) -> tw.Schedule:
    s = tw.Schedule([A], [C])
    y, x = s.get_loops(C)
    strip, _ = s.split(y, [None, 32])
    vector, lane = s.split(x, [None, 16])
    # One vector of sums stays in a register until it is divided and stored.
    s.compute_at(B, vector)
    *_, sum_lane, r, c = s.get_loops(B)
    s.unroll(s.fuse(r, c))
    s.vectorize(sum_lane)
    s.vectorize(lane)
    if parallel:
        s.parallel(strip)
    return s


def random_image() -> Image:
    return np.random.default_rng(0).integers(0, 4096, (HEIGHT + 8, WIDTH + 2), np.uint16)


def with_numpy(image: Image) -> Image:
    windows = [image[r : r + HEIGHT, c : c + WIDTH] for r in range(3) for c in range(3)]
    return sum(windows[1:], windows[0]) // 9


def main() -> None:
    A, B, C = define()
    image = random_image()
    schedules = {
        "plain loops": tw.Schedule([A], [C]),
        "by hand": by_hand(A, B, C),
        "default": tw.auto_schedule([A], [C]),
    }
    print(schedules["by hand"])
    for name, schedule in schedules.items():
        model = tw.build(schedule)
        np.testing.assert_array_equal(model.run({"A": image})[0], with_numpy(image))
        print(f"{name:12} {model.benchmark({'A': image}).min_ms:7.2f} ms")


if __name__ == "__main__":
    main()
