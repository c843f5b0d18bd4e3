"""tilewright-run, on the library of tests/runtime/format1.c: twice = 2 * x and picked = x[i]."""

import json
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from programs import BUILD, tilewright_run

LIBRARY = BUILD / "tests/format1.so"
X = np.array([3, -1, 4, 1.5], np.float32)
GIVEN = ("--inputs", "in.npz")


@pytest.fixture(autouse=True)
def inputs(workdir):
    np.savez("in.npz", x=X, i=np.int64(2))


def test_outputs_are_printed_with_their_names():
    assert tilewright_run("run", LIBRARY, *GIVEN).splitlines() == [
        "twice float32 [4]",
        "  6  -2  8  3",
        "picked float32 []",
        "  4",
    ]


def test_top_lists_the_largest_elements_first():
    lines = tilewright_run("run", LIBRARY, *GIVEN, "--top", 2).splitlines()
    assert [line.split() for line in lines[1:3]] == [["2", "8"], ["0", "6"]]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_go_to_and_from_numpy(save):
    x = np.arange(100_000, dtype=np.float32)
    save("in.npz", x=x, i=np.int64(7))
    assert tilewright_run("run", LIBRARY, *GIVEN, "--output", "out.npz") == ""
    assert zipfile.ZipFile("out.npz").testzip() is None
    outputs = np.load("out.npz")
    np.testing.assert_array_equal(outputs["twice"], 2 * x, strict=True)
    np.testing.assert_array_equal(outputs["picked"], x[7], strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_a_single_file_overrides_the_archive(version):
    with open("a=b.npy", "wb") as file:
        np.lib.format.write_array(file, np.array([5, 6, 7], ">f4"), version)
    assert "  10  12  14\n" in tilewright_run("run", LIBRARY, *GIVEN, "--input", "x=a=b.npy")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, 'missing input "i" (int64 [])'),
        ({"X": X, "i": 0}, 'no input "X"; did you mean "x"?'),
        ({"x": X.astype(float), "i": 0}, 'input "x" is float64, but the model expects float32'),
        ({"x": X[None], "i": 0}, "has shape [1, 4], but the model expects [n]"),
        ({"x": X, "i": 9}, "the index 9 is not under 4"),
        ({"x": X.astype(complex), "i": 0}, 'in.npz: "x": the array\'s type "<c16"'),
        ({"x": np.array([None]), "i": 0}, 'the array\'s type "|O"'),
        ({"x": np.zeros(2, "f4,f4"), "i": 0}, "records"),
    ],
)
def test_a_wrong_input_is_named_and_nothing_is_written(workdir, arrays, message):
    np.savez("in.npz", **arrays)
    assert message in tilewright_run("run", LIBRARY, *GIVEN, "-o", "out.npz", status=1)
    assert [path.name for path in workdir.iterdir()] == ["in.npz"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "in.npz: the file is empty"),
        (lambda data: b"1,2,3\n", "not a .npz file"),
        (lambda data: data[:-30], "truncated or damaged"),
        (lambda data: data.replace(X.tobytes(), (-X).tobytes()), "checksum"),
        (lambda data: data[data.index(b"\x93NUMPY") :], "--input NAME=FILE"),
    ],
)
def test_a_damaged_archive_is_refused(damage, message):
    Path("in.npz").write_bytes(damage(Path("in.npz").read_bytes()))
    assert message in tilewright_run("run", LIBRARY, *GIVEN, status=1)


def test_a_truncated_array_is_refused():
    np.save("x.npy", X)
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:-3])
    message = tilewright_run("run", LIBRARY, "--input", "x=x.npy", status=1)
    assert "x.npy: the array is truncated: 3 bytes are missing" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no command"),
        (["rnu"], 'did you mean "run"?'),
        (["run"], "MODEL"),
        (["run", LIBRARY, "--thread", "2"], 'did you mean "--threads"?'),
        (["run", LIBRARY, "--threads", "0"], "positive whole number"),
        (["run", LIBRARY, "--input", "x.npy"], "NAME=FILE.npy"),
        (["run", LIBRARY, "extra"], 'unexpected argument "extra"'),
        (["run", LIBRARY, "--output", LIBRARY], "would replace the model"),
        (["profile", LIBRARY, "--trace", "a", "--html", "./a"], "two different results"),
    ],
)
def test_wrong_usage_has_status_two(arguments, message):
    assert message in tilewright_run(*arguments, status=2)


def test_bench_reports_what_it_ran():
    report = json.loads(tilewright_run("bench", LIBRARY, *GIVEN, "--threads", 3, "--json"))
    assert report["threads"] == 3
    assert report["inputs"][0] == {"name": "x", "dtype": "float32", "shape": [4]}
    assert 0 < report["min_ms"] <= report["median_ms"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_every_form_of_a_profile_shows_the_kernel():
    files = ("--trace", "trace.json", "--html", "page.html")
    (kernel,) = json.loads(tilewright_run("profile", LIBRARY, *GIVEN, "--json", *files))["kernels"]
    assert (kernel["calls"], kernel["flops"], kernel["bytes"], kernel["share"]) == (1, 4, 32, 1)

    (event,) = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert (event["name"], event["ph"], event["args"]["nodes"]) == ("add", "X", ["<script>"])

    page = Page(Path("page.html").read_text())
    assert "circle" in page.tags
    assert "script" not in page.tags
    assert "<script>" in page.texts

    assert "add  " in tilewright_run("profile", LIBRARY, *GIVEN)


def test_doctor_prints_a_target_for_this_machine():
    rows = dict(line.split(maxsplit=1) for line in tilewright_run("doctor").splitlines())
    assert rows["target"].startswith("llvm -mtriple=")
    assert int(rows["threads"]) >= 1
