#pragma once

#include "driver/program.h"

namespace tw {

/// Lets kernels share their code that differ only in where they start to read, as the steps of an
/// unrolled loop do: each gets the address of its own start instead.
void shift_reads(Program& program, const Target& target);

}  // namespace tw
