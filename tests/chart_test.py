"""The README's chart shows what the benchmarks recorded, and from one CPU alone."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import chart
from benchmarks.settings import Settings

WHOLE = Settings(networks=None, peers=[], threads=[1, 2], rounds=3, models=Path(), release=None)


@pytest.fixture
def files(workdir, monkeypatch):
    for name in ("MEASURED", "PUBLISHED", "CHART"):
        monkeypatch.setattr(chart, name, workdir / name)


def test_the_readme_has_the_chart_of_the_published_results():
    assert chart.CHART.read_text() == chart.draw(chart.read(chart.PUBLISHED))


@pytest.mark.usefixtures("files")
def test_bars_are_as_long_as_the_geometric_means():
    chart.record("networks", {"<a> & b": [1, 4], "c": [0.25, 1]}, WHOLE)
    assert chart.run(WHOLE)
    picture = ElementTree.parse(chart.CHART)
    _, fast, slow = (shape.get("width") for shape in picture.iterfind("{*}rect"))
    assert int(fast) / int(slow) == pytest.approx(4, rel=0.01)
    words = {shape.text for shape in picture.iterfind("{*}text")}
    assert {"vs <a> & b", "2.00x", "0.50x"} <= words


@pytest.mark.usefixtures("files")
def test_another_cpu_must_measure_every_suite_again(capsys):
    old = {suite: {"cpu": "older", "speedups": {"peer": 2}} for suite in ("deployed", "language")}
    chart.write(chart.PUBLISHED, old)
    chart.record("deployed", {"peer": [3]}, WHOLE)
    assert not chart.run(WHOLE)
    assert "language on older" in capsys.readouterr().err
    assert chart.read(chart.PUBLISHED) == old
    assert not chart.CHART.exists()

    chart.record("language", {"peer": [3]}, WHOLE)
    assert chart.run(WHOLE)
    assert "older" not in chart.PUBLISHED.read_text() + chart.CHART.read_text()


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("change", [{"networks": ["minilm"]}, {"threads": [1]}, {"rounds": 0}])
def test_a_part_of_a_suite_is_not_recorded(change):
    chart.record("networks", {"peer": [2]}, replace(WHOLE, **change))
    assert not chart.MEASURED.exists()
