"""Loading a library from where apps keep it."""

import io
import mmap
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import make_model

X = np.arange(2 * 64, dtype=np.float32).reshape(2, 64) % 5
W = np.arange(64 * 100, dtype=np.float32).reshape(64, 100) % 7

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "model.so"
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    tw.compile(make_model(nodes, {"x": X}, ["y"], {"w": W})).save(path)
    return path.read_bytes()


def check(model):
    np.testing.assert_array_equal(model.run({"x": X})[0], X @ W)


def package(library, offset):
    """An archive in which the library is stored as it is, from that offset on."""
    entry = zipfile.ZipInfo("assets/model.so")
    padding = offset - 30 - len(entry.filename) - 4  # The header, its name, and this field's own.
    entry.extra = b"\x35\xd9" + padding.to_bytes(2, "little") + bytes(padding)
    with zipfile.ZipFile("app.apk", "w") as archive:
        archive.writestr(entry, library)
        archive.writestr("classes.dex", "dex")
    return Path("app.apk")


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview, io.BytesIO])
def test_bytes_are_copied(library, kind):
    check(tw.load(kind(library)))


def test_an_entry_of_an_archive_is_read(library):
    with zipfile.ZipFile("app.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.so", library)
    with zipfile.ZipFile("app.zip") as archive, archive.open("model.so") as entry:
        check(tw.load(entry))


@pytest.mark.parametrize("offset", [mmap.PAGESIZE, 101])
def test_a_range_outlives_its_descriptor_and_is_mapped_if_aligned(library, offset):
    path = package(library, offset)
    with path.open("rb", buffering=0) as file:
        file.seek(7)
        sources = (file, file.fileno(), path)
        models = [tw.load(source, offset=offset, length=len(library)) for source in sources]
        assert file.tell() == 7
    maps = Path("/proc/self/maps").read_bytes()
    assert (os.fsencode(path.absolute()) in maps) == (offset == mmap.PAGESIZE)
    path.unlink()
    for model in models:
        check(model)
        model.save("again.so")
        assert Path("again.so").read_bytes() == library


def test_a_range_runs_to_the_end_by_default(library):
    Path("joined").write_bytes(b"abc" + library)
    check(tw.load("joined", offset=3))
    Path("whole").write_bytes(library)
    with open("whole", "rb") as file:
        check(tw.load(file.fileno()))


def test_a_mapped_range_that_is_overwritten_is_noticed(library):
    path = package(library, mmap.PAGESIZE)
    model = tw.load(path, offset=mmap.PAGESIZE, length=len(library))
    path.write_bytes(b"")
    with pytest.raises(tw.InvalidModel, match="has been written to"):
        check(model)


def test_a_wrong_range_is_explained(library):
    path = package(library, 100)
    size = len(library)
    for offset, length, error, message in [
        (-1, size, tw.InvalidInput, "the offset -1 and the length .* give no range"),
        (100, 0, tw.InvalidInput, "no range"),
        (100, 2**63 - 1, tw.InvalidInput, "no range"),
        (2**62, size, tw.InvalidInput, "no range"),
        (0, size, tw.InvalidModel, "not a library"),
        (100, size - 1, tw.InvalidModel, "truncated"),
    ]:
        with pytest.raises(error, match=f"app.apk: .*{message}"):
            tw.load(path, offset=offset, length=length)
    with path.open("ab") as file, pytest.raises(tw.InvalidInput, match="cannot map it for reading"):
        tw.load(file, offset=100, length=size)
    with pytest.raises(tw.InvalidInput, match="descriptor 1000000: it is not open"):
        tw.load(1_000_000)
    for closed in (file, -1):
        with pytest.raises(tw.InvalidInput, match="the file is not open"):
            tw.load(closed, offset=100)
    for end in os.pipe():
        with pytest.raises(tw.InvalidInput, match="not a regular file"):
            tw.load(end)
        os.close(end)
    with pytest.raises(tw.InvalidInput, match="slice the bytes"):
        tw.load(library, offset=0)
    with pytest.raises(tw.InvalidInput, match="a file of the system"):
        tw.load(io.BytesIO(library), offset=0)
    with pytest.raises(tw.InvalidInput, match="must be bytes"):
        tw.load(io.StringIO("text"))
