"""The targets that this machine can run. Each has other lanes and registers, so other tiles."""

import platform
from pathlib import Path

_FLAGS = Path("/proc/cpuinfo").read_text().split()

IS_X86 = platform.machine() == "x86_64"

RUNNABLE_TARGETS = ["host"]
if IS_X86:
    RUNNABLE_TARGETS.append("llvm -mcpu=x86-64-v2")
    if "avx2" in _FLAGS:
        RUNNABLE_TARGETS.append("llvm -mcpu=x86-64-v3")
