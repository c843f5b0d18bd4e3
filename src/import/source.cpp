#include "import/source.h"

#include <algorithm>
#include <cctype>

namespace tw {
namespace {

/// A zip archive ends with the names of its entries, and PyTorch writes this one near the end.
bool is_exported_program(std::string_view zip) {
  constexpr std::size_t searched = 1 << 16;
  zip.remove_prefix(zip.size() - std::min(zip.size(), searched));
  return zip.find("/archive_format") != std::string_view::npos;
}

}  // namespace

std::string describe_impostor(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.empty()) return "is empty; download or export it again";
  if (bytes.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not a model; run `git lfs pull`";
  }
  std::string start(bytes.substr(0, 256));
  std::ranges::transform(start, start.begin(), [](unsigned char c) { return std::tolower(c); });
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  if (start.starts_with("<!doctype") || start.starts_with("<html") || start.starts_with("<head") ||
      start.starts_with("<!--") || start.starts_with("<?xml")) {
    return "is an HTML page, not a model; download the raw file instead of the page that shows it";
  }
  const bool pickle = bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  const bool zip = bytes.starts_with("PK\3\4");
  if (zip && bytes.substr(0, 512).find(".npy") != std::string_view::npos) {
    return "is a numpy archive, not a model; give it with --inputs";
  }
  if (zip && is_exported_program(bytes)) {
    return "is a PyTorch .pt2 archive, and reading one can run code that it holds; if you trust "
           "the file, give `torch.export.load(path)` to `tw.compile` in Python";
  }
  if (zip || pickle) {
    return std::string("is a PyTorch checkpoint or another ") + (zip ? "zip archive" : "pickle") +
           ", not a model that can be compiled; give the module itself to `tw.compile` in Python, "
           "or export it with `torch.onnx.export`";
  }
  if (bytes.size() > 10 && bytes.substr(4, 6) == "\0\0\0\0{\""sv) {
    return "holds safetensors weights but no network; give the folder of a language model, or "
           "export the network with `torch.onnx.export`";
  }
  if (bytes.size() > 8 && bytes.substr(4, 4) == "ORTM") {
    return "is in ONNX Runtime's own format; give the .onnx file that it was converted from";
  }
  if (bytes.starts_with('{'))
    return "is JSON, not a model; give the folder of a language model, or the model's own file";
  if (bytes.starts_with("\x1f\x8b")) return "is compressed with gzip; unpack it first";
  if (bytes.starts_with("\x93NUMPY")) return "is a numpy array, not a model; give it with --input";
  if (bytes.starts_with("\177ELF")) return "is already compiled; give the model that it came from";
  return {};
}

}  // namespace tw
