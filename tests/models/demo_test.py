import sys

from programs import ROOT, call


def test_the_demo_agrees_with_its_reference(workdir):
    output = call(sys.executable, ROOT / "examples/demo.py", workdir)
    assert "checked   against ONNX Runtime" in output
    assert "latency   median" in output
