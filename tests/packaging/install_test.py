"""What users do with an installed Tilewright, away from the checkout."""

import shlex
from pathlib import Path

import pytest

from programs import BUILD, ROOT, call
from samples import X, dense, dense_of, save

EXAMPLES = ROOT / "examples/deploy"

WITH_HEADER = """
#include <stdio.h>
#include "dense.h"

int main(void) {
  const float x[] = {1, 2, 3, -4, 5, -6};
  float y[4];
  tw_model* model;
  tw_session* session;
  if (tw_model_open("dense.so", &model) || tw_session_create(model, 1, &session)) return 1;
  if (dense_run(session, 2, x, y)) return 1;
  printf("%g %g %g %g", y[0], y[1], y[2], y[3]);
}
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_the_examples_build_against_the_cmake_package(prefix, workdir):
    call("cmake", "-GNinja", "-S", EXAMPLES, "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("ninja")
    model = dense()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    assert call("./compile_and_time", save(model), "model.so").startswith("median ")
    for row in X:
        row.tofile("row.raw")
        with open("row.raw") as values:
            assert int(call("./classify", "model.so", stdin=values)) == dense_of(row).argmax()


def test_a_project_with_only_c_links_the_static_runtime(prefix, workdir):
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(plain C)
        find_package(tilewright 0.1 REQUIRED)
        add_executable(classify "{EXAMPLES}/classify.c")
        target_link_libraries(classify tilewright::runtime_static)""")
    call("cmake", "-GNinja", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("ninja")
    assert "cannot read absent.so" in call("./classify", "absent.so", status=1)


def test_a_c_program_uses_the_generated_header_and_pkg_config(prefix, workdir):
    call(prefix / "bin/tilewright", "compile", save(dense()), "-odense.so", "--header", "dense.h")
    Path("main.c").write_text(WITH_HEADER)
    (package,) = prefix.rglob("tilewright.pc")
    flags = shlex.split(call("pkg-config", "--cflags", "--libs", package))
    call("cc", "-Wall", "-Werror", "main.c", *flags, f"-Wl,-rpath,{package.parents[1]}")
    assert list(map(float, call("./a.out").split())) == dense_of(X).ravel().tolist()


def test_the_runtime_exports_the_c_names_and_needs_only_system_libraries(prefix):
    (library,) = prefix.rglob("libtilewright_runtime.so")
    exported = call("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert "tw_session_run" in exported
    assert [name for name in exported if not name.startswith("tw_")] == []
    lines = call("objdump", "--private-headers", library).splitlines()
    needed = {line.split()[1].split(".")[0] for line in lines if "NEEDED" in line}
    allowed = {"libc", "libm", "libstdc++", "libgcc_s", "ld-linux-x86-64", "ld-linux-aarch64"}
    assert "libc" in needed
    assert needed <= allowed
    call("strip", "-o", prefix / "stripped.so", library)
    assert (prefix / "stripped.so").stat().st_size < 500_000


def test_the_public_headers_need_only_each_other(prefix, workdir):
    headers = sorted(path.name for path in (ROOT / "include/tilewright").iterdir())
    Path("all.cpp").write_text("".join(f"#include <tilewright/{name}>\n" for name in headers))
    strict = ("-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", f"-I{prefix}/include")
    call("g++", "-std=c++20", *strict, "all.cpp")
    Path("all.c").write_text("#include <tilewright/plugin.h>\n#include <tilewright/runtime.h>\n")
    call("cc", "-std=c99", *strict, "all.c")


@pytest.mark.parametrize("program", ["tilewright", "tilewright-run"])
def test_no_library_is_loaded_from_the_current_folder(workdir, program):
    for name in ("libstdc++.so.6", "libzstd.so.1"):
        Path(name).write_text("not a library")
    assert call(BUILD / "bin" / program, "--help")
