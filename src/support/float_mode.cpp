#include "support/float_mode.h"

namespace tw {
namespace {

#if defined(__x86_64__)

// MXCSR. Its lowest six bits only record what has happened.
constexpr std::uint64_t default_mode = 0x1f80;
std::uint64_t read_mode() { return __builtin_ia32_stmxcsr() & ~0x3fU; }
void write_mode(std::uint64_t mode) {
  __builtin_ia32_ldmxcsr(mode | (__builtin_ia32_stmxcsr() & 0x3fU));
}

#else

constexpr std::uint64_t default_mode = 0;
std::uint64_t read_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }

#endif

}  // namespace

DefaultFloatMode::DefaultFloatMode() : previous_(read_mode()) {
  if (previous_ != default_mode) write_mode(default_mode);
}

DefaultFloatMode::~DefaultFloatMode() {
  if (previous_ != default_mode) write_mode(previous_);
}

}  // namespace tw
