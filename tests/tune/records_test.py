"""What tuning writes, and what compiling makes of it."""

import json
import signal
import subprocess
import time
from pathlib import Path

import onnx
import pytest

import tilewright as tw
from programs import BUILD, tilewright
from random_networks import assert_close, onnxruntime_outputs
from samples import save
from tuning import (
    EVER_FASTER,
    NEVER_FASTER,
    classifier,
    kernel_of,
    outcomes,
    read_records,
    scripted,
)

RECORDS = Path("records.jsonl")
pytestmark = pytest.mark.usefixtures("feeds")


def tune(runner=EVER_FASTER, trials=4, records=RECORDS, **options):
    return tw.tune("model.onnx", records=records, runner=runner, trials=trials, **options)


def code(records=RECORDS, **options):
    return tw.compile("model.onnx", records=records, **options).source("loops")


def write(records):
    RECORDS.write_text("".join(json.dumps(r, separators=(",", ":")) + "\n" for r in records))


def start_tuning(*options):
    command = [BUILD / "bin/tilewright", "tune", "model.onnx", "--records", RECORDS, *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_lines(count, process):
    while not RECORDS.exists() or RECORDS.read_bytes().count(b"\n") < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def candidates():
    return [
        json.dumps([r["kernel"], r["implementation"], r["expressions"], r["trace"]])
        for r in read_records()
        if r["outcome"] != "remeasured"
    ]


def test_a_winner_changes_the_code_and_not_the_result(feeds, capsys):
    tune()
    model = tw.compile("model.onnx", records=RECORDS)
    assert "records.jsonl: 2 of 2 kernels use a record" in capsys.readouterr().err
    assert {kernel.schedule for kernel in model.kernels} == {"record"}
    assert "the fastest record" in kernel_of(model, "conv").reason
    assert model.source("loops") != code(None)
    assert_close(model.run(feeds), onnxruntime_outputs(onnx.load("model.onnx"), feeds))


@pytest.mark.parametrize("verdict", ["0.9", "1.01", "1 if again else 2", "'wrong' if again else 2"])
def test_the_default_stays_unless_it_is_beaten_twice(verdict):
    report = tune(scripted(verdict))
    assert code() == code(None)
    assert all(kernel.after_ms == kernel.before_ms for kernel in report.kernels)


def test_small_wins_over_each_leader_do_not_add_up():
    """The first winner doubles the speed. All later ones seem 10% faster than what they meet."""
    report = tune(scripted("2 if n < 3 else 1.1"), 1, only="conv2d")
    assert report.kernels[0].before_ms / report.kernels[0].after_ms == pytest.approx(2)
    (kernel,) = tune(scripted("1.1"), 12, only="conv2d").kernels
    assert kernel.before_ms / kernel.after_ms == pytest.approx(2.2)


def test_records_belong_to_one_precision(capsys):
    tune(precision="bfloat16")
    code(precision="bfloat16")
    assert "2 of 2 kernels use a record" in capsys.readouterr().err
    for other in (None, "tf32"):
        assert code(precision=other) == code(None)
        assert 'precision=bfloat16"' in capsys.readouterr().err


def test_the_fastest_record_wins_in_any_order():
    tune(trials=6, only="conv2d")
    records = read_records()
    best = max((r for r in records if r["outcome"] == "remeasured"), key=lambda r: r["default_ms"])
    expected = code()
    for lines in (records[::-1], records + records, [best]):
        write(lines)
        assert code() == expected


def test_a_second_run_repeats_nothing():
    tune(NEVER_FASTER, 8)
    tune(NEVER_FASTER, 8)
    assert outcomes().count("default") == 2
    assert len(set(candidates())) == len(candidates()) == 18


def test_a_winner_that_was_not_measured_again_is_on_resuming():
    tune(trials=1, only="conv2d")
    expected = code()
    write([r for r in read_records() if r["outcome"] != "remeasured"])
    assert code() == code(None) != expected
    tune(scripted("2 if again else 0.5"), 1, only="conv2d")
    assert code() == expected


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_records_of_a_killed_process_give_the_same_code_in_others(ending):
    process = start_tuning("--seconds", "100", "--runner", EVER_FASTER)
    wait_for_lines(8, process)
    process.send_signal(ending)
    table, _ = process.communicate(timeout=60)
    assert process.returncode == -ending
    assert ("after ms" in table) == (ending == signal.SIGINT)
    tilewright("compile", "model.onnx", "--records", RECORDS, "-o", "theirs.so")
    tw.compile("model.onnx", records=RECORDS).save("ours.so")
    assert Path("theirs.so").read_bytes() == Path("ours.so").read_bytes()
    assert code() != code(None)
    tune(NEVER_FASTER)
    assert len(set(candidates())) == len(candidates())


def test_processes_append_to_one_file():
    processes = [start_tuning("--trials", "6", "--runner", NEVER_FASTER) for _ in range(3)]
    for process in processes:
        assert "warning" not in process.communicate()[1]
    assert outcomes().count("measured") == 18


def test_files_merge_by_concatenation():
    tune(records="a", only="conv2d")
    tune(records="b", only="dense")
    marked = b"\xef\xbb\xbf" + Path("b").read_bytes().replace(b"\n", b"\r\n\r\n")
    RECORDS.write_bytes(Path("a").read_bytes().rstrip() + marked)
    merged = tw.compile("model.onnx", records=RECORDS)
    for node, part in (("conv", "a"), ("dense", "b")):
        alone = kernel_of(tw.compile("model.onnx", records=part), node)
        assert (kernel_of(merged, node).reason, alone.schedule) == (alone.reason, "record")


def reverse_keys(pairs):
    return dict(sorted(pairs, reverse=True))


def test_records_survive_other_json_tools(capsys):
    tune()
    expected, lines = code(), RECORDS.read_text().splitlines()
    assert expected != code(None)
    records = [json.loads(line, parse_int=float, object_pairs_hook=reverse_keys) for line in lines]
    for text in (
        "".join(json.dumps(record, sort_keys=True) for record in records),
        "\ufeff" + "\r\n".join(json.dumps(record, indent=2) for record in records),
        json.dumps(records, indent=1),
        "\n".join(lines).replace("default_ms", r"default\u005fms"),
    ):
        RECORDS.write_text(text)
        assert code() == expected
    tune(NEVER_FASTER, 1)
    assert "warning" not in capsys.readouterr().err


def test_a_torn_record_costs_none_of_those_after_it(capsys):
    tune(trials=1, only="conv2d")
    expected, lines = code(), RECORDS.read_text().splitlines()
    (winner,) = [line for line in lines if "remeasured" in line]
    for torn in (winner[:30], winner[:-9], winner[: winner.index('{"ranks"')] + "\n"):
        RECORDS.write_text(torn + winner)
        assert code() == expected
        assert capsys.readouterr().err.count("is skipped") == 1


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda line: line[: len(line) // 2], "torn"),
        (lambda line: line.replace('"version":1', '"version":2', 1), "version 2"),
        (lambda line: line.replace('"ms":', '"ms":-', 1), "out of range"),
        (lambda line: "[" * 100_000, "nested too deeply"),
        (lambda line: "{}", "lacks the fields"),
    ],
)
def test_a_bad_line_is_skipped_with_its_number(damage, reason, capsys):
    tune(trials=1)
    expected, lines = code(), RECORDS.read_text().splitlines()
    RECORDS.write_text("\n".join([*lines, damage(lines[0])]))
    capsys.readouterr()
    assert code() == expected
    message = capsys.readouterr().err
    assert f"line {len(lines) + 1} is skipped" in message and reason in message
    tune(NEVER_FASTER, 1)
    assert json.loads(RECORDS.read_text().splitlines()[-1])["outcome"] == "measured"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda r: r.update(implementation="gone"), '"gone" is not available'),
        (lambda r: r.update(expressions="0"), "has changed"),
        (lambda r: r["trace"]["steps"].append({"step": "unroll", "loops": [999]}), "is refused"),
        (lambda r: r.update(target="llvm -mcpu=other"), 'for the target "llvm -mcpu=other"'),
    ],
)
def test_a_record_that_no_longer_applies_gives_way_to_the_default(change, reason, capsys):
    tune(trials=1)
    records = read_records()
    for record in records:
        change(record)
        record["signature"] += "?"
    write(records)
    model = tw.compile("model.onnx", records=RECORDS)
    assert reason in capsys.readouterr().err
    assert kernel_of(model, "conv").schedule == "default"
    assert model.source("loops") == code(None)


def test_records_serve_the_kernels_that_another_model_shares(capsys):
    tune()
    model = tw.compile(save(classifier(channels=5)[0], "other.onnx"), records=RECORDS)
    assert "1 of 2 kernels use a record\n  1 without: it has no record" in capsys.readouterr().err
    assert kernel_of(model, "dense").schedule == "record"


@pytest.mark.parametrize("notes", ["my notes\n", 'on "default_ms"', '{"version":1,"steps":[]}'])
def test_a_file_of_something_else_is_left_alone(notes):
    Path("notes.txt").write_text(notes)
    with pytest.raises(tw.InvalidInput, match="something other than records"):
        tune(records="notes.txt")
    assert Path("notes.txt").read_text() == notes
    with pytest.raises(tw.InvalidInput, match=r"missing\.jsonl"):
        code("missing.jsonl")


def devices(**options):
    model = tw.compile("model.onnx", records=RECORDS, **options)
    return [(kernel_of(model, n).device, kernel_of(model, n).schedule) for n in ("conv", "dense")]


def test_convolutions_use_their_records_and_dense_layers_the_library():
    tune(only="conv2d")
    assert devices(libs="cblas") == [("cpu", "record"), ("cblas", "default")]


@pytest.mark.parametrize(("library", "node"), [("cblas", 1), ("dnnl", 0)])
@pytest.mark.parametrize("speedup", [0.5, 1.5, 30])
def test_the_fastest_of_a_library_and_generated_code_wins(library, node, speedup):
    runner = scripted(f"{speedup} if library else 2")
    tune(runner, 2, libs=library, only=("conv2d", "matmul")[node])
    assert devices(libs=library)[node][0] == (library if speedup > 2 else "cpu")
    assert devices()[node] == ("cpu", "record")


def test_libraries_are_measured_for_real():
    tune(None, 1, libs="cblas,dnnl")
    measured = [r["implementation"] for r in read_records() if r["trace"] is None and r["ms"] > 0]
    assert sorted(measured) == ["cblas", "dnnl", "dnnl"]
