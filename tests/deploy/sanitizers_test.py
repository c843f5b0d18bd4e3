import os

import pytest

from programs import BUILD, ROOT, call

pytestmark = [pytest.mark.slow, pytest.mark.deploy]


@pytest.mark.parametrize("sanitizers", ["thread", "address,undefined"])
def test_the_runtime_passes_its_tests_under(sanitizers):
    folder = BUILD / sanitizers.replace(",", "-")
    flags = f"-g1 -fsanitize={sanitizers} -fno-sanitize-recover=all"
    environment = {"CC": "clang-19", "CXX": "clang++-19", "CFLAGS": flags, "CXXFLAGS": flags}
    options = ("-GNinja", "-DCMAKE_BUILD_TYPE=None", "-S", ROOT / "tests/deploy", "-B", folder)
    call("cmake", *options, env=os.environ | environment)
    call("cmake", "--build", folder)
    output = call(folder / "runtime_tests", env={"TSAN_OPTIONS": "die_after_fork=0"}, timeout=600)
    assert "[       OK ] ThreadPool.ManyCallersShareOnePool" in output
