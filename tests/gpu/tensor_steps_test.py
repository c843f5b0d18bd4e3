"""Users' schedules with `tensorize` and `pipeline`, and what the stand-in catches in them."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from gpus import grind, require
from tilewright import te
from watched import count, run_watched

F16 = "mma.m16n8k16.f16"
TYPES = {
    "f16": ("float16", "float16", "float32"),
    "bf16": ("bfloat16", "bfloat16", "float32"),
    "tf32": ("float32", "float32", "float32"),
    "s8": ("int8", "int8", "int32"),
    "u8": ("uint8", "int8", "int32"),
}
OLDEST = {
    **dict.fromkeys([F16, "mma.m16n8k16.bf16", "mma.m16n8k8.tf32"], 80),
    **dict.fromkeys(["mma.m16n8k32.s8", "mma.m16n8k32.u8"], 80),
    **dict.fromkeys(["mma.m16n8k8.f16", "mma.m8n8k16.s8", "mma.m8n8k16.u8"], 75),
}


class Product:
    """Its numbers are small integers, so that every type is exact. They come in as float32."""

    def __init__(self, types, rows, columns, depth, turned=(False, True)):
        random = np.random.default_rng(rows * columns * depth)
        wide = random.integers(0 if types[0] == "uint8" else -8, 9, (rows, depth))
        tall = random.integers(-8, 9, (depth, columns))
        self.expected = wide @ tall
        self.feeds, self.inputs, self.operands = {}, [], []
        for name, x, dtype, is_turned in zip("ab", (wide, tall), types, turned, strict=False):
            stored = "float32" if dtype == "bfloat16" else dtype  # An .npz file cannot hold that.
            self.feeds[name] = np.ascontiguousarray(x.T if is_turned else x).astype(stored)
            given = te.placeholder(self.feeds[name].shape, stored, name=name)
            self.inputs.append(given)
            if stored != dtype:
                given = te.compute(given.shape, lambda i, j, x=given: x[i, j].astype("bfloat16"))
            self.operands.append(given)

        def read(side, i, j):
            return self.operands[side][(j, i) if turned[side] else (i, j)].astype(types[2])

        k = te.reduce_axis(depth)
        self.result = te.compute(
            (rows, columns), lambda i, j: te.sum(read(0, i, k) * read(1, k, j), axis=k), name="c"
        )

    def plain(self):
        return tw.Schedule(self.inputs, [self.result])

    def tiled(self, multiplier, warp=(32, 16), slab=32, buffers=3, lanes=8, cached=True):
        """A block has two warps each way."""
        s = self.plain()
        sums = s.cache_write(self.result)
        down, across, *tile = s.tile(*s.get_loops(self.result), 2 * warp[0], 2 * warp[1])
        s.bind(down, "blockIdx.y")
        s.bind(across, "blockIdx.x")
        s.compute_at(sums, across)
        *_, i, j, depth = s.get_loops(sums)
        slabs, step = s.split(depth, slab)
        s.reorder(slabs, i, j, step)
        for loops in (tile, (i, j)):
            down, across, row, _ = s.tile(*loops, *warp)
            s.bind(down, "threadIdx.z")
            s.bind(across, "threadIdx.y")
            s.tensorize(row, multiplier)
        for operand, given in zip(self.operands, self.inputs, strict=True):
            if not cached:
                continue
            copy = s.cache_read(operand) if operand is given else operand
            s.compute_at(copy, slabs)
            turn, thread, lane = s.split(s.fuse(s.get_loops(copy)[-2:]), [None, 128, lanes])
            s.reorder(thread, turn)
            s.bind(thread, "threadIdx.x")
            s.unroll(turn)
            s.vectorize(lane)
        if buffers > 1:
            s.pipeline(slabs, buffers)
        return s

    def check(self, outputs):
        np.testing.assert_array_equal(outputs[0], self.expected)


@pytest.fixture
def on_cuda(workdir):
    require("nvrtc")
    return lambda s, arch=80: tw.build(s, target=f"cuda -arch=sm_{arch}")


@pytest.mark.parametrize("multiplier", OLDEST)
def test_each_multiplier_is_exact_and_has_no_bank_conflict(multiplier, on_cuda):
    types = TYPES[multiplier.split(".")[-1]]
    lanes = 16 // np.dtype(getattr(ml_dtypes, types[0], types[0])).itemsize
    product = Product(types, 64, 64, 20 * lanes)
    model = on_cuda(product.tiled(multiplier, slab=4 * lanes, lanes=lanes), OLDEST[multiplier])
    source = model.source("device")
    assert multiplier.replace(".", "_") + "(" in source and "ldmatrix" in source
    assert ("cp.async.cg" in source) == (OLDEST[multiplier] == 80 and "bf16" not in multiplier)
    product.check(run_watched(model, product.feeds))
    assert count("accesses") > 0 == count("conflicts")


@pytest.mark.parametrize("multiplier", [F16, "mma.m16n8k8.tf32"])
def test_operands_may_lie_the_other_way(multiplier, on_cuda):
    product = Product(TYPES[multiplier.split(".")[-1]], 64, 32, 64, turned=(True, False))
    model = on_cuda(product.tiled(multiplier, lanes=8 if multiplier == F16 else 4))
    assert (".trans" in model.source("device")) == (multiplier == F16)
    product.check(run_watched(model, product.feeds))
    assert count("conflicts") == 0


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(i, marks=pytest.mark.slow) for i in range(4, 60))]
)
def test_any_sizes_and_tiles_keep_the_result(seed, on_cuda):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    multiplier = pick(*OLDEST)
    sizes = [pick(5, 32, 40, 77), pick(3, 32, 48, 50), pick(7, 64, 96, 100)]
    product = Product(TYPES[multiplier.split(".")[-1]], *sizes, [pick(False, True) for _ in "ab"])
    warp, slab = (pick(8, 16, 20), pick(8, 12, 24)), pick(16, 24, 32)
    s = product.tiled(
        multiplier, warp, slab, pick(1, 2, 3, 4), pick(1, 4, 8), pick(True, True, False)
    )
    replayed = product.plain().replay(s.trace.to_json())
    assert str(replayed) == str(s)
    product.check(run_watched(on_cuda(replayed, pick(75, 80, 80)), product.feeds))


def test_where_the_instruction_is_missing_its_meaning_stands_in(workdir):
    product = Product(TYPES["f16"], 40, 35, 70)
    s = product.tiled(F16, warp=(16, 8), buffers=2)
    product.check(tw.build(s, target="host").run(product.feeds))
    outputs, complaints = grind(tw.build(s, target="opencl"), product.feeds)
    assert complaints == ""
    product.check(outputs)


def without(pattern, replacement=""):
    """Edits the kernel, and not the functions before it."""

    def edit(source):
        functions, kernel = source.split("#endif")
        kernel, changes = re.subn(pattern, replacement, kernel, count=1)
        assert changes == 1
        return f"{functions}#endif{kernel}"

    return edit


FAULTS = {
    "a barrier is missing": without(r"__syncthreads\(\);"),
    "a wait is missing": without(r"wait_copies<1>", "wait_copies<2>"),
    "a wait is missing: a copy": without(r"wait_copies<1>\(\);"),
    "an address is misaligned": without(r"(load_x4\(&\w+\[0\], )&", r"\g<1>4 + &"),
    "an access leaves its allocation": without(r"(copy_16_bytes\(.*\], )&", r"\g<1>8 + &"),
    "some lanes skipped an instruction": without(r"mma_", "if (thread != 5) mma_"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_standin_catches_a_fault(fault, on_cuda):
    product = Product(TYPES["f16"], 64, 32, 128)
    model = on_cuda(product.tiled(F16, warp=(16, 8)))
    assert fault in run_watched(model, product.feeds, FAULTS[fault], status=1)


def test_the_standin_counts_the_bank_conflicts_of_rows_without_a_swizzle(on_cuda):
    product = Product(TYPES["f16"], 32, 16, 32)
    model = on_cuda(product.tiled(F16, warp=(16, 8)))
    product.check(run_watched(model, product.feeds, lambda text: text.replace(" ^ ", " + 0 * ")))
    # Rows of 64 bytes take four passes. Each of four warps reads 8 matrices of data, 4 of weights.
    assert count("conflicts") == 3 * 4 * (8 + 4)


@pytest.mark.parametrize(
    ("multiplier", "types"),
    [
        ("vpdpbusd", ("uint8", "int8", "int32")),
        ("pmaddwd", ("int8", "int16", "int32")),
        ("sdot", ("int8", "int8", "int32")),
        ("fma", ("float32", "float16", "float32")),
    ],
)
def test_a_cpu_has_multipliers_too(multiplier, types):
    product = Product(types, 10, 37, 50)
    s = product.plain()
    i, j, _ = s.get_loops(product.result)
    _, _, row, _ = s.tile(i, j, 4, 16)
    s.tensorize(row, multiplier)
    product.check(tw.build(s).run(product.feeds))
    if multiplier == "vpdpbusd":
        target = "llvm -mtriple=x86_64-linux-gnu -mcpu=icelake-server"
        assert "vpdpbusd" in tw.build(s, target=target).source("asm")


def test_steps_that_would_change_the_result_are_refused():
    product = Product(TYPES["f16"], 64, 64, 64)
    s = product.plain()
    i, j, k = s.get_loops(product.result)
    for step, why in [
        (lambda: s.tensorize(i, "mma.m16n8k16.fp16"), 'did you mean "mma.m16n8k16.f16"'),
        (lambda: s.tensorize(i, "mma.m16n8k16.bf16"), "bfloat16 by bfloat16 .* float16 by float16"),
        (lambda: s.tensorize(j, F16), "one loop each over rows, columns and"),
        (lambda: s.tensorize(i, "pmaddubsw"), "saturates"),
        (lambda: s.pipeline(k, 1), "2 to 8 buffers, not 1"),
    ]:
        with pytest.raises(tw.ScheduleError, match=why):
            step()
    s.tensorize(i, F16)
    for step, why in [
        (lambda: s.split(i, 16), "already tensorized"),
        (lambda: s.split(k, 16), "one loop each"),
        (lambda: s.unroll(k), "inside it is not plain"),
        (lambda: s.compute_at(s.cache_read(product.inputs[0]), j), "is placed in the loop"),
    ]:
        with pytest.raises(tw.ScheduleError, match=why):
            step()
    with pytest.raises(tw.ScheduleError, match='unknown multiplier "x"'):
        product.plain().replay(s.trace.to_json().replace(F16, "x"))


def test_a_tile_that_fits_no_warp_or_no_shared_memory_is_refused(on_cuda):
    product = Product(TYPES["f16"], 256, 256, 512)
    with pytest.raises(tw.Unsupported, match="a warp holds at most 8192 elements"):
        on_cuda(product.tiled(F16, warp=(128, 128)))
    with pytest.raises(tw.Unsupported, match=r"from shared memory, but it takes \d+ bytes"):
        on_cuda(product.tiled(F16, warp=(16, 8), slab=512, buffers=8))


@pytest.mark.parametrize(("threads", "rows"), [(8, 3), (32, 2), (128, 2)])
def test_the_threads_of_a_warp_reduce_by_shuffles(threads, rows, on_cuda):
    x = te.placeholder((7, 300), "int32", name="x")
    k = te.reduce_axis(300)
    y = te.compute((7,), lambda i: te.sum(x[i, k], axis=k))
    s = tw.Schedule([x], [y])
    i, k = s.get_loops(y)
    block, row = s.split(i, rows)
    s.bind(block, "blockIdx.x")
    s.bind(row, "threadIdx.y")
    s.bind(s.split(k, threads)[1], "threadIdx.x")
    model = on_cuda(s)
    assert model.source("device").count("__syncthreads") <= 1 + (threads > 32)
    feeds = {"x": np.random.randint(-99, 99, x.shape, np.int32)}
    np.testing.assert_array_equal(run_watched(model, feeds), [feeds["x"].sum(1)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_converted_by_instructions(dtype, on_cuda):
    edges = [0, -0.0, 1 + 2**-8, 1 + 2**-11, 65519, 65520, 2**-25, 3e-8, 3.4e38, np.inf, np.nan]
    feeds = {"x": np.float32([*edges, *np.random.standard_normal(53)])}
    x = te.placeholder((64,), name="x")
    y = te.compute(x.shape, lambda i: x[i].astype(dtype).astype("float32"))
    model = on_cuda(tw.auto_schedule([x], [y], target="cuda -arch=sm_80"))
    assert "cvt.rn." in model.source("device")
    with np.errstate(over="ignore"):
        expected = feeds["x"].astype(getattr(ml_dtypes, dtype, dtype)).astype(np.float32)
    np.testing.assert_array_equal(run_watched(model, feeds), [expected])
