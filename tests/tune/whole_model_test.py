"""A model's gain is that of the whole model, and records that slow it down are not used."""

import numpy as np
import pytest

import tilewright as tw
from tuning import read_records, scripted

RECORDS = "records.jsonl"
pytestmark = pytest.mark.usefixtures("feeds")


def tune(whole, **options):
    """Each candidate is twice as fast as the last, by itself."""
    return tw.tune("model.onnx", records=RECORDS, trials=2, runner=scripted("2", whole), **options)


def code(records=RECORDS, **options):
    return tw.compile("model.onnx", records=records, **options).source("loops")


def test_the_gain_is_the_whole_models():
    report = tune("1.25")
    assert report.gain == 1.25 and report.kernels[0].after_ms <= report.kernels[0].before_ms / 2
    assert str(report).splitlines()[-2].split()[-1] == "1.25x"
    assert code() != code(None)


def test_records_that_slow_the_model_are_withdrawn_for_good(capsys):
    report = tune("0.9")
    assert "ran at 0.900x" in capsys.readouterr().err
    assert report.gain == 1 and all(k.after_ms == k.before_ms for k in report.kernels)
    assert code() == code(None)
    tw.tune("model.onnx", records=RECORDS, trials=1, runner=scripted("0.5"))
    assert code() == code(None)


def test_earlier_winners_stay_if_they_still_gain():
    tune("1.25", only="conv2d")
    earlier = code()
    first_loses = "1.2 if wholes else 0.9"
    assert tune(first_loses, only="conv2d", seed=1).gain == 1.2
    assert code() == earlier != code(None)
    assert tune("0.9", only="conv2d", seed=2).gain == 1
    assert code() == code(None)


def test_earlier_winners_outside_only_are_withdrawn_too():
    tune("1.25", only="conv2d")
    assert code() != code(None)
    assert tune("0.5", only="matmul").gain == 1
    assert code() == code(None)


def test_records_with_which_the_model_crashes_are_withdrawn():
    assert tune("'crashed' if wholes < 2 else 1").gain == 1
    assert code() == code(None)


@pytest.mark.parametrize("libs", ["cblas", "cblas,dnnl"])
def test_an_outside_library_is_restored_if_the_model_is_slower_without_it(libs):
    def tuned(whole):
        options = {"trials": 2, "runner": scripted("0.9", whole), "libs": libs}
        return tw.tune("model.onnx", records=RECORDS, **options)

    assert tuned("1.25").gain == 1.25
    assert code(libs=libs) != code(None, libs=libs)
    assert tuned("0.5").gain == 1
    assert code(libs=libs) == code(None, libs=libs)


def test_an_outside_library_that_leads_gets_no_record_from_noise():
    for whole in ("0.99", "0.5"):
        runner = scripted("2 if library else 0.9", whole)
        tw.tune("model.onnx", records=RECORDS, trials=2, runner=runner, libs="cblas")
    assert [record["implementation"] for record in read_records()].count("cblas") == 1


def test_one_timeout_of_the_model_withdraws_nothing():
    assert tune("1.25 if wholes else 'timeout'").gain == 1.25
    assert code() != code(None)


def test_a_model_that_cannot_be_measured_claims_no_gain(capsys):
    report = tune("'failed'")
    assert (report.gain, report.before_ms) == (1, 0)
    assert "the whole model could not be measured" in capsys.readouterr().err
    assert code() != code(None)


def test_a_worker_times_a_whole_model_with_open_sizes_and_state():
    graph = tw.Graph()
    past, x = graph.input("past", ("n", 32)), graph.input("x", ("rows", 32))
    y = tw.ops.matmul(x, np.ones((32, 32), np.float32))
    graph.output("y", y)
    graph.output("present", tw.ops.concat([past, y], axis=0))
    options = {"records": RECORDS, "state": {"past": "present"}, "trials": 1, "only": "matmul"}
    tw.tune(graph, sizes={"rows": 5}, runner=scripted("2"), **options)
    report = tw.tune(graph, sizes={"rows": 5}, **options)
    assert report.before_ms > 0 and report.gain >= 1
