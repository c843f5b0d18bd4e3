"""Streams, graphs and state on the stand-in driver, which does no work before it must."""

import numpy as np
import pytest

import tilewright as tw
from gpus import require
from onnx_models import parse
from samples import X, dense
from standin import Standin

TARGET = "cuda -arch=sm_80"


@pytest.fixture(autouse=True)
def _nvrtc(workdir):
    require("nvrtc")


def on_standin(text, **options):
    return Standin(tw.compile(parse(text), target=TARGET, **options))


def sums(source, result):
    """Five running sums, each a kernel."""
    names = [source, *(f"{result}{i}" for i in range(4)), result]
    steps = [f"{names[i + 1]} = CumSum({names[i]}, zero)" for i in range(5)]
    return " ".join(steps)


SUMS = f"m (float[n] x) => (float y) <int64 zero = {{0}}> {{ {sums('x', 'y')} }}"


def test_the_standin_catches_a_missing_wait_and_an_early_free():
    def script(model):
        from device_tensors import DeviceTensor, ask, new_stream

        class Silent(DeviceTensor):
            def __dlpack__(self, stream=-1):
                return super().__dlpack__()

        x = np.float32([[1, 2, 3]])
        late = Silent(x, stream=new_stream())
        assert (model.run({"x": late})[0] != model.run({"x": x})[0]).any()
        ask("cuMemFree_v2", late.address)

    with pytest.raises(AssertionError, match="memory is freed while work needs it"):
        Standin(tw.compile(dense(), target=TARGET)).execute(script)


def test_tensors_go_in_and_out_by_dlpack_after_the_work_of_their_streams():
    def script(model):
        import pytest
        from device_tensors import DeviceTensor, calls, new_stream

        x = np.float32([[1, 2, 3], [-4, 5, -6]])
        (expected,) = model.run({"x": x})
        assert expected.any()
        for stream in (0, new_stream()):
            assert (model.run({"x": DeviceTensor(x, stream=stream)})[0] == expected).all()
            for offset, copies in ((0, 0), (4, 2)):
                feeds = {"x": DeviceTensor(x.copy(), offset, stream)}
                y = DeviceTensor(np.zeros((2, 2), np.float32), offset, new_stream())
                made = calls(lambda: model.run(feeds, out=[y]))  # noqa: B023
                assert (made.count("copy"), made.count("download")) == (copies, 0)
                assert (y.read() == expected).all()
        with pytest.raises(tw.InvalidInput, match="must be contiguous"):
            model.run({"x": DeviceTensor(np.asfortranarray(x))})

    Standin(tw.compile(dense(), target=TARGET)).execute(script)


def test_a_run_on_the_callers_stream_does_not_wait():
    def script(model):
        from types import SimpleNamespace

        import pytest
        from device_tensors import DeviceTensor, ask, backlog, calls, new_stream

        def start(value, stream, given):
            x = DeviceTensor(np.float32([value, 0, 0]), stream=new_stream())
            y = DeviceTensor(np.zeros(3, np.float32), stream=stream)
            assert "wait" not in calls(lambda: model.run({"x": x}, out=[y], stream=given))
            return y

        model.run({"x": np.zeros(3, np.float32)})
        one, two = new_stream(), new_stream()
        forms = [
            (one, one),
            (two, SimpleNamespace(cuda_stream=two)),
            (0, 0),
            (one, SimpleNamespace(__cuda_stream__=lambda: (0, one))),
        ]
        results = [start(i + 1, *form) for i, form in enumerate(forms)]
        assert backlog() >= 20
        # The runs share their slots, so the last must have followed the others.
        assert results[3].read().tolist() == [4, 20, 60]
        assert backlog() == 0
        assert [y.read()[2] for y in results] == [15, 30, 45, 60]

        # Neither a larger run nor the end of the model may free what a run still needs.
        start(1, two, two)
        ask("cuStreamDestroy_v2", two)
        assert model.run({"x": np.ones(50, np.float32)}, stream=one)[0][1] == 6
        y = start(1, one, one)
        session = model.session()
        session.run({"x": DeviceTensor(np.float32([2, 0, 0]))}, out=[y], stream=one)
        del session
        assert y.read()[2] == 30

        ask("cuStreamBeginCapture_v2", captured := new_stream(), 0)
        for stream, message in ((captured, "being captured"), (-1, "-1"), ("s", "an integer")):
            with pytest.raises(tw.InvalidInput, match=message):
                model.run({"x": np.ones(3, np.float32)}, stream=stream)
        assert model.run({"x": np.float32([1, 0, 0])})[0][2] == 15

    on_standin(SUMS).execute(script)


def test_a_run_on_the_callers_stream_waits_for_a_check_of_indices_and_no_longer():
    def script(model):
        import pytest
        from device_tensors import DeviceTensor, backlog, new_stream

        stream = new_stream()
        x, y = (DeviceTensor(np.float32([0, 0, 1]), stream=stream) for _ in range(2))
        with pytest.raises(tw.InvalidInput, match="out of range"):
            model.run({"x": x, "i": np.array([3, 0, 0])}, out=[y], stream=stream)
        model.run({"x": x, "i": np.array([2, 0, 0])}, out=[y], stream=stream)
        assert backlog() >= 4
        assert y.read().tolist() == [1, 5, 15]

    text = f"""m (float[3] x, int64[3] i) => (float y) <int64 zero = {{0}}> {{
        picked = Gather(x, i) {sums("picked", "y")} }}"""
    on_standin(text).execute(script)


def test_only_a_model_for_cuda_takes_a_stream():
    with pytest.raises(tw.InvalidInput, match="only a model for cuda runs on a stream"):
        tw.compile(dense()).run({"x": X}, stream=0)


@pytest.mark.parametrize("refuses_updates", [0, 1])
def test_runs_whose_sizes_repeat_are_graphs_at_any_addresses(refuses_updates):
    def script(model, refuses_updates):
        from device_tensors import DeviceTensor, calls

        def run(length):
            x = np.random.randint(-9, 9, length).astype(np.float32)
            y = DeviceTensor(np.zeros_like(x))
            made = calls(lambda: model.run({"x": DeviceTensor(x)}, out=[y]))
            assert (y.read() == x.cumsum().cumsum().cumsum().cumsum().cumsum()).all()
            return [made.count(name) for name in ("instantiate", "update", "graph")]

        assert [run(9), run(8), run(7)] == [[0, 0, 0]] * 3
        assert [run(8), run(7)] == [[1, 0, 1]] * 2
        # Only the first kernel and the last see the caller's memory.
        again = [1, 0, 1] if refuses_updates else [0, 2, 1]
        assert [run(length) for length in (8, 7, 8, 8)] == [again] * 4
        if not refuses_updates:
            for _ in range(200):
                run(7)
            assert run(8) == [0, 0, 0]

    device = on_standin(SUMS)
    device.execute(script, refuses_updates, refuses_updates=refuses_updates)
    assert len(device.calls("create")) - 1 == len(device.calls("destroy"))


def test_graphs_follow_branches_loops_and_sizes_that_data_decides():
    text = f"""m (float[6] x, int64 turns, int64[1] index) => (float y, float rows)
                 <int64 zero = {{0}}, float none = {{0}}, bool go = {{1}}> {{
        {sums("x", "a")}
        picked = Gather(a, index)
        positive = Greater(picked, none)
        b = If(positive) <then_branch = t () => (float u) {{ {sums("x", "u")} }},
                          else_branch = e () => (float v) {{ m = Neg(x) {sums("m", "v")} }}>
        c, rows = Loop(turns, go, x) <body = l (int64 i, bool g, float[6] p)
                                           => (bool h, float[6] q, float[6] row) {{
            h = Identity(g) q = Add(p, b) row = Mul(p, x) }}>
        kept = Greater(c, none)
        d = Compress(x, kept)
        {sums("d", "y")} }}"""

    def script(model):
        import pytest

        def summed(x):
            return x.cumsum().cumsum().cumsum().cumsum().cumsum()

        random = np.random.default_rng(0)
        for step in range(40):
            x = random.integers(-3, 4, 6).astype(np.float32)
            turns, index = random.integers(1, 4), random.integers(6, size=1)
            feeds = {"x": x, "turns": turns, "index": index}
            if step % 7 == 6:
                with pytest.raises(tw.InvalidInput, match="out of range"):
                    model.run(feeds | {"index": index + 6})
            b = summed(x if summed(x)[index] > 0 else -x)
            y, rows = model.run(feeds)
            assert y.tolist() == summed(x[x + turns * b > 0]).tolist()
            assert rows.tolist() == [((x + i * b) * x).tolist() for i in range(turns)]

    device = on_standin(text)
    device.execute(script)
    assert len(device.calls("graph")) > 80


def test_state_grows_is_cut_and_branches_without_the_host():
    text = f"""m (float[past] cache, float[1] total, float[n] x)
                 => (float longer, float y, float next) <int64 zero = {{0}}> {{
        {sums("x", "a")}
        longer = Concat<axis = 0>(cache, a)
        last = ReduceSum(longer)
        next = Add(total, last)
        y = Neg(next) }}"""

    def script(model, cuts):
        import copy

        from device_tensors import DeviceTensor, calls, new_stream

        class Stream:
            def __init__(self, session, cache=(), total=0):
                self.session, self.cache, self.total = session, list(cache), total

            def step(self, value):
                stream = streams[value % 2]
                x, y = (DeviceTensor(np.float32([v]), stream=stream) for v in (value, 0))
                self.session.run({"x": x}, out=[y], stream=stream)
                self.cache.append(value)
                self.total = sum(self.cache) + (0 if cuts else self.total)
                results.append((y, -self.total))

        def work():
            for value in range(2, 30):
                first.step(value)
                own.step(value + 1)
            branch = Stream(copy.copy(first.session), first.cache, first.total)
            if cuts:
                first.session.truncate(4)
                del first.cache[4:]
            for value in range(5):
                first.step(value)
                branch.step(value + 7)

        streams, results = (new_stream(), new_stream()), []
        first, own = Stream(model.session()), Stream(model)
        first.step(1)
        own.step(1)
        for y, _ in results:
            y.read()
        made = calls(work) + calls(lambda: [y.__dlpack__(1) for y, _ in results])
        assert "download" not in made
        assert made.count("upload") <= 2 * len(results) - 4  # Those of the tensors above.
        assert made.count("graph") > 30
        assert made.count("allocate") - (2 * len(results) - 4) < 40
        for stream in (first, own):
            stream.session.reset()
            Stream(stream.session).step(3)
        assert [y.read()[0] for y, _ in results] == [expected for _, expected in results]

    on_standin(text, state={"cache": "longer", "total": "next"}).execute(script, False)
    appending = text.replace(" float[1] total,", "").replace(", float next)", ")")
    appending = appending.replace("Add(total, last)", "Identity(last)")
    only_appends = on_standin(appending, state={"cache": "longer"})
    only_appends.execute(script, True)


def test_a_run_that_meets_a_bad_index_leaves_the_state_as_it_was():
    text = f"""m (float[past] cache, float[1] total, float[4] table, int64[n] i)
                 => (float longer, float next, float y) <int64 zero = {{0}}> {{
        [pick] x = Gather(table, i)
        {sums("x", "a")}
        longer = Concat<axis = 0>(cache, a)
        last = ReduceSum(longer)
        next = Add(total, last)
        y = Neg(next) }}"""

    def script(model):
        import pytest
        from device_tensors import new_stream

        table, cache, total = np.float32([1, 2, 4, 8]), 0, 0
        for step, stream in enumerate([None, None, new_stream()] * 6):
            for bad in ([4], [1] * step + [-5]):  # The second may outgrow the cache.
                with pytest.raises(tw.InvalidInput, match=f'"pick".* it is {bad[-1]}'):
                    model.run({"table": table, "i": np.array(bad)}, stream=stream)
            cache += table[step % 4]
            total += cache
            (y,) = model.run({"table": table, "i": np.array([step % 4])}, stream=stream)
            assert y.tolist() == [-total]

    on_standin(text, state={"cache": "longer", "total": "next"}).execute(script)
