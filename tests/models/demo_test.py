import os
import sys

from programs import BUILD, ROOT, call


def test_the_demo_agrees_with_its_reference(workdir):
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    output = call(sys.executable, ROOT / "examples/demo.py", workdir, env=environment)
    assert "checked   against ONNX Runtime" in output
    assert "latency   median" in output
