"""Each example checks its own results."""

import sys

from programs import BUILD, call


def test_the_blur_in_cpp():
    assert [line.split(":")[0] for line in call(BUILD / "tests/blur_example").splitlines()] == [
        "by hand",
        "default",
    ]


def test_the_blur_in_python(capsys):
    from examples import blur

    blur.main()
    assert capsys.readouterr().out.count(" ms\n") == 3


def test_the_matmul_at_a_size_that_no_tile_divides(capsys, monkeypatch):
    from examples import matmul

    monkeypatch.setattr(sys, "argv", ["matmul.py", "100"])
    matmul.main()
    assert capsys.readouterr().out.count("GFLOP/s") == 8
