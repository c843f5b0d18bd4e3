#include "runner/destinations.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "runner/command_line.h"
#include "support/descriptor.h"
#include "support/files.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runner {
namespace {

namespace fs = std::filesystem;

template <class Check>
void check_usage(std::span<const std::string> paths, const Check& check) try {
  for (const std::string& path : paths) check(path);
} catch (const InvalidInput& error) {
  throw UsageError(error.what());
}

}  // namespace

Destinations::Destinations(const std::string& model, std::vector<std::string> paths)
    : paths_(std::move(paths)), reading_({}, [this](const std::string& source) {
        check_usage(paths_, [&](const std::string& path) { check_spares(path, source); });
      }) {
  std::erase(paths_, "");
  check(model, paths_);
}

void Destinations::check(const std::string& model, const std::vector<std::string>& paths) {
  std::error_code ignored;
  for (auto path = paths.begin(); path != paths.end(); ++path) {
    if (fs::equivalent(*path, model, ignored)) {
      throw UsageError("writing " + *path + " would replace the model itself");
    }
    if (fs::is_other(*path, ignored)) continue;
    const fs::path place = destination_of(*path);
    const auto is_same = [&](const std::string& other) {
      return destination_of(other) == place || fs::equivalent(other, place, ignored);
    };
    if (std::any_of(paths.begin(), path, is_same)) {
      throw UsageError(*path + " is given for two different results");
    }
    if (::access((place.parent_path() / "").c_str(), W_OK) != 0) throw_write_error(*path);
  }
}

void Destinations::write(const std::string& path, std::span<const Array> pieces) const {
  const SourceFiles& sources = reading_.files();
  // Plug-ins are loaded and not read, so only now are they all known.
  check_usage(paths_, [&](const std::string& each) { sources.check_spared_by(each); });
  try {
    write_file(path, pieces, [&] { sources.check_unchanged(); });
  } catch (const Error&) {
    sources.check_unchanged();
    throw;
  }
}

void Destinations::write(const std::string& path, std::string text) const {
  write(path, std::array{text_bytes(std::move(text))});
}

}  // namespace tw::runner
