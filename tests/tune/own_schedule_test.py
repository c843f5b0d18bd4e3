"""What the user has written wins over records, unless it was measured and lost."""

import pytest

import tilewright as tw
from tilewright import te
from tuning import EVER_FASTER, NEVER_FASTER, kernel_of, scripted

RECORDS = "records.jsonl"
pytestmark = pytest.mark.usefixtures("feeds")


def product(a, b, factor=8):
    k = te.reduce_axis(b.shape[0])
    c = te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    s = tw.Schedule([a, b], [c])
    if factor:
        s.split(s.get_loops(c)[1], [None, factor])
    return s


def schedule(factor=8):
    return product(te.placeholder((24, 16), name="a"), te.placeholder((16, 32), name="b"), factor)


def choice(s):
    model = tw.build(s, records=RECORDS)
    (kernel,) = model.kernels
    assert (model.source("loops") == tw.build(s).source("loops")) == (kernel.schedule == "user")
    return kernel.schedule, kernel.reason


@pytest.mark.parametrize("runner", [EVER_FASTER, NEVER_FASTER])
def test_a_schedule_that_was_never_measured_is_kept(runner, capsys):
    tw.tune(schedule(None), records=RECORDS, trials=2, runner=runner)
    assert choice(schedule(None))[0] == "record"
    reason = "your own schedule is kept, since tuning has not measured it"
    assert choice(schedule()) == ("user", reason)
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize(
    ("verdict", "origin", "reason"),
    [
        ("2", "user", "no record beats it"),
        ("0.99", "user", "no record beats it"),
        ("0.5", "record", "measured as slower"),
        ("0.5 if again else 2", "record", "measured as slower"),
        ("'timeout' if n else 1", "record", "measured as slower"),
    ],
)
def test_a_measured_schedule_gives_way_only_if_it_lost(verdict, origin, reason):
    tw.tune(schedule(), records=RECORDS, trials=1, runner=scripted(verdict))
    chosen = choice(schedule())
    assert chosen[0] == origin and reason in chosen[1]
    assert choice(schedule(4))[0] == "user"


def test_an_implementation_is_kept_until_tuning_has_beaten_it():
    def kernel(**options):
        found = kernel_of(tw.compile("model.onnx", records=RECORDS, **options), "dense")
        return found.implementation, found.schedule

    options = {"records": RECORDS, "only": "matmul", "trials": 2}
    tw.tune("model.onnx", runner=scripted("9 if library else 2"), libs="cblas", **options)
    tw.register_implementation("matmul", product, priority=21)
    assert kernel() == kernel(libs="cblas") == ("product", "user")
    tw.tune("model.onnx", runner=EVER_FASTER, **options)
    assert kernel()[1] == "record"
