"""Tilewright as a guest in a process: signals, exit, fork, changing files and memory.

What could crash or hang runs in a child. A test passes at whatever moment its signal, fork or exit
arrives; the pauses only make the hard moments likely.
"""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from samples import X, dense, dense_of, parse, save

pytestmark = pytest.mark.usefixtures("workdir")

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import tilewright as tw
from tilewright import te

def interrupt(call, at_signal=lambda: None):
    def handle(*_):
        at_signal()
        raise KeyboardInterrupt
    signal.signal(signal.SIGALRM, handle)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        call()
    except KeyboardInterrupt:
        return
    raise AssertionError("it ran to its end")

def forever(call):
    started = threading.Event()
    def repeat():
        started.set()
        while True:
            call()
    threading.Thread(target=repeat, daemon=True).start()
    started.wait()

def turns(count):
    return {"count": np.int64(count), "x": np.zeros(4, np.float32)}
"""

LOOP = """g (int64 count, float[4] x) => (float[4] y) {
    y = Loop(count, , x) <body = b (int64 i, bool go, float[4] a) => (bool again, float[4] c) {
        again = Identity(go)
        c = Cos(a)
    }>
}"""
NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"


def run_program(text, status=0, prelude=PRELUDE):
    program = prelude + textwrap.dedent(text)
    environment = {**os.environ, "PYTHONPATH": str(Path(tw.__file__).parents[1])}
    result = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        timeout=600,
        env=environment,
    )
    assert result.returncode == status, result.stderr
    return result


def test_ctrl_c_ends_an_endless_loop_and_the_model_stays_usable():
    tw.compile(parse(LOOP)).save("loop.so")
    run_program("""
        model = tw.load("loop.so")
        for call in (model.run, model.benchmark, model.profile):
            interrupt(lambda: call(turns(2**62)))
            assert np.allclose(model.run(turns(1))[0], 1)
    """)


def test_ctrl_c_ends_a_kernel_that_never_ends_on_any_thread():
    run_program("""
        X = te.placeholder((4096, 64), "int32", name="X")
        b = te.Builder(4096)
        (row,) = b.axes
        out = b.output((4096, 64), "int32")
        with b.loop(64) as column:
            out[row, column] = X[row, column]
            with b.loop_while(out[row, column] % 2 == 1):
                out[row, column] = (out[row, column] + 2) % 1024
        schedule = tw.auto_schedule([X], b.finish())
        for threads in (1, 2):
            model = tw.build(schedule, threads=threads)
            for stuck in (0, -1):
                x = np.zeros((4096, 64), np.int32)
                x[stuck] = 1
                interrupt(lambda: model.run({"X": x}))
            assert (model.run({"X": 2 * x})[0] == 2 * x).all()
    """)


def test_ctrl_c_ends_a_long_kernel_midway():
    run_program("""
        X = te.placeholder((1 << 16,), name="X")
        k = te.reduce_axis(1 << 16)
        Y = te.compute((1 << 22,), lambda i: te.sum(X[k] * X[i % (1 << 16)], axis=k))
        schedule = tw.auto_schedule([X], [Y])
        for threads in (1, 2):
            model, y = tw.build(schedule, threads=threads), np.zeros(1 << 22, np.float32)
            interrupt(lambda: model.run({"X": np.ones(1 << 16, np.float32)}, out=[y]))
            assert not y.all()
    """)


def test_ctrl_c_ends_a_long_attention_midway():
    text = """g (float[1, 60000, 64] x) => (float[1, 60000, 64] y) {
        k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, x)
    }"""
    tw.compile(parse(text)).save("attention.so")
    run_program("""
        model, y = tw.load("attention.so", threads=1), np.zeros((1, 60000, 64), np.float32)
        interrupt(lambda: model.run({"x": np.ones_like(y)}, out=[y]))
        assert not y.all()
    """)


def test_ctrl_c_ends_a_compile_before_there_is_a_library():
    run_program("""
        graph = tw.Graph()
        for i in range(2000):
            graph.output(f"y{i}", tw.ops.softmax(graph.input(f"x{i}", (3, 5 + i), "float32")))
        def expect_no_library():
            assert "memfd:tilewright" not in open("/proc/self/maps").read()
        interrupt(lambda: tw.compile(graph), expect_no_library)
    """)


def test_ctrl_c_during_one_large_kernel_leaves_llvm_usable():
    run_program("""
        def unrolled(count):
            X = te.placeholder((count,), name="X")
            Y = te.compute((count,), lambda i: te.tanh(X[i]) + te.exp(X[i]))
            schedule = tw.Schedule([X], [Y])
            schedule.unroll(schedule.get_loops(Y)[0])
            return schedule
        def build_until_interrupted():
            while True:
                tw.build(large)
        large = unrolled(256)
        interrupt(build_until_interrupted)
        (y,) = tw.build(unrolled(128)).run({"X": np.zeros(128, np.float32)})
        assert np.allclose(y, 1)
    """)


def test_a_handler_that_raises_nothing_lets_the_run_go_on():
    tw.compile(parse(LOOP)).save("loop.so")
    run_program("""
        model, seen = tw.load("loop.so"), []
        def handle(*_):
            seen.append(model.run(turns(1))[0])
            if len(seen) == 3:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        signal.signal(signal.SIGALRM, handle)
        try:
            handle()
            model.run(turns(2**62))
        except TimeoutError:
            assert np.allclose(seen, 1)
    """)


DAEMONS = """
    class Slow:
        def __index__(self):
            time.sleep(0.001)
            return 1
        def __dlpack__(self, **options):
            time.sleep(0.001)
            return np.ones(4, np.float32).__dlpack__(**options)
        def __dlpack_device__(self):
            return (1, 0)

    class Lingering:
        "Gives the daemons time to want the GIL while Python is being torn down."
        def __del__(self, sleep=time.sleep):
            sleep(0.02)

    sys.lingering = Lingering()
    loop, negate = tw.load("loop.so"), tw.compile("negate.onnx")
    tw.register_op("Neg", lambda x: time.sleep(0.001) or x)
    forever(lambda: tw.import_model("negate.onnx"))
    forever(lambda: tw.import_model("negate.onnx", dims={"n": Slow()}))
    forever(lambda: negate.run({"x": Slow()}))
    forever(lambda: loop.run(turns(10)))
    forever(lambda: loop.run(turns(2**62)))
    forever(lambda: tw.compile("dense.onnx"))
    time.sleep(0.05)
    sys.exit(7)
"""


def test_a_program_exits_with_its_own_status_whatever_its_daemon_threads_do():
    tw.compile(parse(LOOP)).save("loop.so")
    save(parse(NEGATE), "negate.onnx")
    save(dense(), "dense.onnx")
    assert run_program(DAEMONS, status=7).stderr == ""


def test_an_exit_handler_may_still_wait_for_a_daemon_thread():
    save(parse(NEGATE))
    program = """
        import atexit, queue, threading
        questions, answers = queue.Queue(), queue.Queue()
        atexit.register(lambda: questions.put("model.onnx") or print(answers.get()))
        import tilewright as tw
        tw.register_op("Neg", lambda x: x)
        serve = lambda: answers.put(tw.compile(questions.get()).inputs[0].name)
        threading.Thread(target=serve, daemon=True).start()
    """
    assert run_program(program, prelude="").stdout == "x\n"


def test_a_child_forked_during_another_threads_compile_can_compile():
    save(dense())
    run_program("""
        forever(lambda: tw.compile("model.onnx"))
        for attempt in range(5):
            time.sleep(0.005 * attempt)
            if (child := os.fork()) == 0:
                signal.alarm(300)
                (y,) = tw.compile("model.onnx").run({"x": np.float32([[1, 0, 0]])})
                os._exit(0 if y.tolist() == [[1, 0]] else 1)
            assert os.waitpid(child, 0)[1] == 0
    """)


@contextmanager
def flushing_to_zero_and_rounding_up():
    libm = ctypes.CDLL("libm.so.6")
    usual, changed = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    libm.fegetenv(changed)
    word, bits = {"x86_64": (7, 0xC040), "aarch64": (0, 0x1400000)}[platform.machine()]
    changed[word] |= bits
    libm.fesetenv(changed)
    try:
        yield
        libm.fegetenv(changed)
        assert changed[word] & bits == bits
    finally:
        libm.fesetenv(usual)


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("size", [4, 1 << 18])
def test_results_ignore_the_callers_floating_point_mode(threads, size):
    x = np.resize(np.float32([1e-40, 0.7, 1.1, 5.3]), size)
    source = parse("g (float[n] x) => (float[n] y) <float k = {0.3}> { y = Mul(x, k) }")
    with flushing_to_zero_and_rounding_up():
        (computed,) = tw.compile(source, threads=threads).run({"x": x})
        (folded,) = tw.compile(source, constants={"x": x}).run({})
    assert_array_equal(computed, x * np.float32(0.3))
    assert_array_equal(folded, x * np.float32(0.3))


def test_compiling_needs_no_temporary_folder(monkeypatch):
    monkeypatch.setenv("TMPDIR", "missing")
    assert_array_equal(tw.compile(dense()).run({"x": X})[0], dense_of(X))


def test_a_library_that_was_written_to_refuses_to_run_or_be_saved():
    tw.compile(dense()).save("dense.so")
    tw.compile(parse(NEGATE)).save("other.so")
    for name in ("copied.so", "emptied.so", "patched.so", "same_time.so"):
        shutil.copyfile("dense.so", name)
        os.utime(name, (1, 1))
    run_program("""
        import shutil
        def patch(name):
            with open(name, "r+b") as file:
                file.seek(-4, os.SEEK_END)
                file.write(b"1234")
        def copy_keeping_time(name):
            shutil.copyfile("dense.so", name)
            os.utime(name, (1, 1))
        for name, change in {
            "copied.so": lambda name: shutil.copyfile("other.so", name),
            "emptied.so": lambda name: os.truncate(name, 0),
            "patched.so": patch,
            "same_time.so": copy_keeping_time,
        }.items():
            model = tw.load(name)
            assert name in open("/proc/self/maps").read()
            change(name)
            for call in (lambda: model.run({"x": np.ones((1, 3), "f")}), lambda: model.save("a")):
                try:
                    call()
                    sys.exit(name + " was used")
                except tw.InvalidModel as error:
                    assert str(error).startswith(name + ": the file has been written to")
    """)


def test_the_memory_of_large_requests_is_given_back():
    text = """g (float[n, 1] x) => (float[n, 1] y) {
        t = Transpose(x)  pairs = Mul(x, t)
        shares = Softmax<axis = 0>(pairs)  y = MatMul(shares, x)
    }"""
    tw.compile(parse(text), optimize="none").save("pairs.so")
    run_program("""
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        def ask(rows):
            assert np.allclose(model.run({"x": np.ones((rows, 1), "f")})[0], 1, atol=1e-3)
        model = tw.load("pairs.so", threads=1)
        ask(4)
        before = resident()
        callers = [threading.Thread(target=ask, args=[3000]) for _ in range(3)]
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
        matrix = 4 * 3000**2
        assert resident() - before > matrix / 2
        for _ in range(500):
            ask(4)
        assert resident() - before < matrix / 2
    """)
