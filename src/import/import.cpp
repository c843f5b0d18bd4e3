#include "import/import.h"

#include <filesystem>

#include "import/inputs.h"
#include "import/language/folder.h"
#include "import/language/genai.h"
#include "import/language/importer.h"
#include "import/onnx/importer.h"
#include "import/source.h"
#include "import/tflite/importer.h"
#include "support/check.h"
#include "support/files.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw {
namespace {

bool is_tflite(std::string_view bytes) { return bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3"; }

Graph import_gguf(const ModelSource& source, const ImportOptions& options) {
  const Array file(DType::UInt8, {std::ssize(source.bytes)}, const_cast<char*>(source.bytes.data()),
                   source.owner);
  const language::Gguf gguf(source.owner ? file : clone(file), source.path);
  return language::import_model(language::read_checkpoint(gguf), options);
}

Graph import_folder(const std::string& path, const ImportOptions& options) {
  if (language::has_file(path, language::genai_config))
    return language::import_genai(path, options);
  return language::import_model(language::read_checkpoint(path), options);
}

Graph import_model(const ModelSource& source, const ImportOptions& options) {
  const std::string name = source.path.empty() ? "the model" : printable(source.path);
  if (const std::string impostor = describe_impostor(source.bytes); !impostor.empty()) {
    throw InvalidModel(name + " " + impostor);
  }
  const auto read = [&] {
    if (!is_tflite(source.bytes)) refuse_signature(options);
    if (language::is_gguf(source.bytes)) return import_gguf(source, options);
    return is_tflite(source.bytes) ? tflite::import_model(source, options)
                                   : onnx::import_model(source, options);
  };
  return source.path.empty() ? read() : with_context([&] { return name; }, read);
}

}  // namespace

Graph import_file(const std::string& path, const ImportOptions& options) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    return with_context([&] { return printable(path); },
                        [&] {
                          refuse_signature(options);
                          return import_folder(path, options);
                        });
  }
  const auto file = std::make_shared<const Array>(map_file(path));
  return import_model({bytes_text(*file), file, path}, options);
}

Graph import_bytes(std::span<const std::byte> model, const ImportOptions& options) {
  const std::string_view bytes(reinterpret_cast<const char*>(model.data()), model.size());
  return import_model({bytes, nullptr, {}}, options);
}

}  // namespace tw
