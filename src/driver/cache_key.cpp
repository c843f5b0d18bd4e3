#include "driver/cache_key.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "codegen/digest.h"
#include "codegen/gpu/nvrtc.h"
#include "driver/jobs.h"
#include "runtime/thread_count.h"
#include "support/files.h"
#include "support/source_files.h"
#include "support/text.h"
#include "target/target_list.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// What one thread hashes at a time, in a few milliseconds.
constexpr std::size_t chunk_bytes = std::size_t{8} << 20;

std::string hash_texts(const std::vector<std::string>& texts) {
  return hash_bytes(std::vector<std::string_view>(texts.begin(), texts.end()));
}

/// With its length in front, so that no two lists of texts join to the same.
std::string field(std::string_view text) { return fmt::format("{}:{}", text.size(), text); }

std::string fields(const std::vector<std::string>& texts) {
  std::string joined;
  for (const std::string& text : texts) joined += field(text);
  return field(joined);
}

template <class Map, class Spell>
std::string fields(const Map& map, const Spell& spell) {
  std::vector<std::string> texts;
  for (const auto& [name, value] : map) texts.push_back(field(name) + spell(value));
  return fields(texts);
}

std::string spell_array(const Array& array) {
  return fmt::format("{} {} {}", dtype_name(array.dtype()), shape_text(array.shape()),
                     digest_of({&array, 1}));
}

}  // namespace

std::string digest_of(std::span<const Array> pieces) {
  std::vector<std::vector<std::string_view>> chunks;
  std::size_t room = 0;
  for (const Array& piece : pieces) {
    for (std::string_view rest = bytes_text(piece); !rest.empty();) {
      if (room == 0) {
        chunks.emplace_back();
        room = chunk_bytes;
      }
      const std::size_t taken = chunks.back().emplace_back(rest.substr(0, room)).size();
      rest.remove_prefix(taken);
      room -= taken;
    }
  }
  std::vector<std::string> hashes(chunks.size());
  run_jobs(chunks.size(), runtime::thread_count(0),
           [&](std::size_t i) { hashes[i] = hash_bytes(chunks[i]); });
  return hash_texts(hashes);
}

std::optional<std::string> digest_of_file(const std::string& path) try {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return std::nullopt;
  const Reading reading;  // The file may be cut short just now.
  const Array bytes = map_file(path);
  return digest_of({&bytes, 1});
} catch (const InvalidInput&) {
  return std::nullopt;
}

std::string spell_options(const CompileOptions& options) {
  return fields({
      fields(options.shapes, [](const auto& shape) { return shape_text(shape); }),
      fields(options.dims, [](std::int64_t size) { return std::to_string(size); }),
      fields(options.constants, spell_array),
      fields(options.state, field),
      fields(options.layouts, [](const auto& layouts) { return fields(layouts); }),
      fields(options.libs),
      fields(options.offload),
      fields(options.offload_exclude),
      std::to_string(static_cast<int>(options.optimize)),
      options.signature,
      options.target,
      options.weights,
      options.precision,
      options.records,
  });
}

bool depends_on_outside_code(const CompileOptions& options) {
  return !options.implementations.empty() || !options.libs.empty() || !options.offload.empty() ||
         !libs_of_targets(options.target).empty();
}

std::string cache_key(const std::string& contents, const CompileOptions& options,
                      std::span<const Target> targets) {
  CompileOptions resolved = options;
  resolved.target.clear();
  for (const Target& target : targets) resolved.target += field(record_name(target));
  if (!options.records.empty()) resolved.records = digest_of_file(options.records).value_or("?");
  const bool uses_nvrtc = targets[0].device == DeviceKind::Cuda;
  return hash_texts({fields({contents, spell_options(resolved), compiler_build(),
                             uses_nvrtc ? gpu::nvrtc_version() : ""})});
}

}  // namespace tw
