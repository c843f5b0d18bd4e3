"""The manual's examples run, its excerpts are real and its links lead somewhere.

A page's examples run in order, beside a small model.onnx, model.tflite and their input. They are
the Python blocks, and the `tilewright` lines of the shell blocks. The line `<!-- not run: reason
-->` exempts the block after it, and `<!-- from PATH -->` marks it as an excerpt of that file.
"""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from programs import BUILD, ROOT, call, tilewright
from samples import X, dense, parse, save
from tflite_models import Tensor, Writer

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    """The note, language and text of each."""
    return re.findall(
        r"^(?:<!-- ([^\n]*) -->\n+)?```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S
    )


def examples(page, language):
    return "".join(text for note, kind, text in blocks(page) if kind == language and not note)


def commands(page):
    lines = examples(page, "sh").replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith(("tilewright ", "tilewright-run "))]


def each_page_with(content):
    return pytest.mark.parametrize("page", list(filter(content, PAGES)), ids=lambda page: page.name)


@each_page_with(lambda page: commands(page) or examples(page, "python"))
def test_the_examples_run(page, workdir, monkeypatch):
    save(dense())
    writer = Writer()
    writer.add("RELU", [Tensor("float32", X.shape)])
    writer.graph.tensors[0].name = "x"
    Path("model.tflite").write_bytes(writer.finish())
    for name in ("x.npy", "image.npy"):
        np.save(name, X)
    monkeypatch.setenv("PATH", str(BUILD / "bin"), prepend=os.pathsep)
    for command in commands(page):
        call("sh", "-c", command, timeout=600)
    Path("example.py").write_text(examples(page, "python"))
    call(sys.executable, "example.py", timeout=600)


def test_the_c_program_of_the_deployment_guide_runs(workdir):
    save(parse("g (float[2] x) => (float[2] y) <float[2] b = {2.5, 7}> { y = Add(x, b) }"))
    tilewright("compile", "model.onnx", "-o", "server.so", "--header", "server.h")
    Path("main.c").write_text(examples(ROOT / "docs/deploy.md", "c"))
    link = (f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltilewright_runtime")
    call("cc", "-Wall", "-Werror", "main.c", f"-I{ROOT}/include", *link, "-o", "server")
    assert call("./server") == "2.5\n"


@each_page_with(lambda page: "<!-- from " in page.read_text())
def test_the_excerpts_are_in_their_files(page):
    for note, _, text in blocks(page):
        if note.startswith("from "):
            source = (ROOT / note.removeprefix("from ")).read_text()
            assert "".join(text.split()) in "".join(source.split()), note


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose) if "://" not in link]


@each_page_with(links)
def test_the_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        destination = page.parent / path if path else page
        assert destination.exists(), link
        assert not anchor or anchor in anchors(destination), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))
