"""The runtime declares the interface of CUDA's driver itself. NVIDIA's header checks that."""

import os
import re
from pathlib import Path

import pytest

from programs import ROOT, call

HEADER = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include/cuda.h")

CHECKS = """
#include <cuda.h>
#include <cstddef>
#include "runtime/device/cuda_driver.h"
using namespace tw::runtime::cuda;

template <class A, class B>
constexpr bool alike = sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;
template <class... A, class... B>
constexpr bool agree(Status (*)(A...), CUresult (*)(B...)) { return (alike<A, B> && ...); }

// A macro turns an old name into that of the version which the header describes.
#define TEXT(name) #name
#define FUNCTION(ours, name)                            \\
  static_assert(std::string_view(TEXT(name)) == #name); \\
  static_assert(agree(decltype(ours)(), decltype(&name)()));
#define FIELD(type, ours, its_type, theirs) \\
  static_assert(sizeof(type) == sizeof(its_type)); \\
  static_assert(offsetof(type, ours) == offsetof(its_type, theirs));
#define KERNEL(ours, theirs) FIELD(KernelParameters, ours, CUDA_KERNEL_NODE_PARAMS, theirs)
#define COPY(ours, theirs) FIELD(CopyParameters, ours, CUDA_MEMCPY3D, theirs)
#define ATTRIBUTE(ours, theirs) static_assert(int(ours) == CU_DEVICE_ATTRIBUTE_##theirs);

KERNEL(function, func) KERNEL(grid, gridDimX) KERNEL(block, blockDimX)
KERNEL(dynamic_shared_bytes, sharedMemBytes) KERNEL(arguments, kernelParams)
COPY(from.memory_type, srcMemoryType) COPY(from.address, srcDevice) COPY(from.pitch, srcPitch)
COPY(to.memory_type, dstMemoryType) COPY(to.address, dstDevice) COPY(to.pitch, dstPitch)
COPY(bytes, WidthInBytes) COPY(height, Height) COPY(depth, Depth)
ATTRIBUTE(MaxThreads, MAX_THREADS_PER_BLOCK) ATTRIBUTE(MaxGridX, MAX_GRID_DIM_X)
ATTRIBUTE(Major, COMPUTE_CAPABILITY_MAJOR) ATTRIBUTE(Minor, COMPUTE_CAPABILITY_MINOR)
ATTRIBUTE(MaxSharedBytes, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
static_assert(out_of_memory == CUDA_ERROR_OUT_OF_MEMORY && device_memory == CU_MEMORYTYPE_DEVICE);
"""

# Those that a source file keeps to itself.
CONSTANTS = {
    "no_device": "CUDA_ERROR_NO_DEVICE",
    "function_dynamic_shared_bytes": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "pointer_memory_type": "CU_POINTER_ATTRIBUTE_MEMORY_TYPE",
    "pointer_device_ordinal": "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL",
    "stream_non_blocking": "CU_STREAM_NON_BLOCKING",
    "event_without_timing": "CU_EVENT_DISABLE_TIMING",
}


@pytest.mark.skipif(not HEADER.exists(), reason="cuda.h is missing")
def test_functions_records_and_constants_are_those_of_the_header(workdir):
    folder = ROOT / "src/runtime/device"
    declared = (folder / "cuda_driver.h").read_text()
    checks = [
        f"FUNCTION({owner}::{member}, {name})"
        for owner, body in re.findall(r"^struct (\w*Api) {(.*?)^};", declared, re.M | re.S)
        for member, name in re.findall(r'\(\*(\w+)\)[^;]*library\["(\w+)"\]', body)
    ]
    assert len(checks) == declared.count('library["') > 0
    sources = "".join(path.read_text() for path in folder.glob("cuda*.cpp"))
    for ours, theirs in CONSTANTS.items():
        (value,) = re.findall(rf"constexpr \w+ {ours} = (\d+);", sources)
        checks.append(f"static_assert({theirs} == {value});")
    Path("checks.cpp").write_text(CHECKS + "\n".join(checks))
    folders = [f"-I{path}" for path in (HEADER.parent, ROOT / "src", ROOT / "include")]
    call("c++", "-std=c++20", "-fsyntax-only", *folders, "checks.cpp")
