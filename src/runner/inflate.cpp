#include "runner/inflate.h"

#include <dlfcn.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "tilewright/error.h"

namespace tw::runner {
namespace {

// Deflate cannot do better, so a larger claim is refused before anything is allocated.
constexpr std::uint64_t max_ratio = 1032;

// zlib counts in 32 bits.
constexpr std::uint64_t max_step = 1 << 30;

void* zlib() {
  static void* const library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
  return library;
}

template <class Function>
Function* find(const char* name) {
  void* address = has_zlib() ? dlsym(zlib(), name) : nullptr;
  if (address == nullptr) {
    throw Unsupported("it is compressed, and zlib is missing; install zlib1g or use numpy.savez");
  }
  return reinterpret_cast<Function*>(address);
}

[[noreturn]] void damaged() { throw InvalidInput("its compressed data is damaged"); }

}  // namespace

bool has_zlib() { return zlib() != nullptr; }

Array inflate_bytes(std::string_view packed, std::uint64_t size) {
  auto* const begin = find<decltype(inflateInit2_)>("inflateInit2_");
  auto* const advance = find<decltype(inflate)>("inflate");
  auto* const end = find<decltype(inflateEnd)>("inflateEnd");
  if (size / max_ratio > packed.size()) damaged();
  Array result(DType::UInt8, {static_cast<std::int64_t>(size)});

  z_stream stream{};
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = result.data<Bytef>();
  int status = begin(&stream, -MAX_WBITS, ZLIB_VERSION, sizeof stream);
  while (status == Z_OK) {
    stream.avail_in = std::min(packed.size() - stream.total_in, max_step);
    stream.avail_out = std::min(size - stream.total_out, max_step);
    status = advance(&stream, Z_NO_FLUSH);
  }
  end(&stream);
  if (status != Z_STREAM_END || stream.total_out != size) damaged();
  return result;
}

}  // namespace tw::runner
