#include "import/import.h"

#include <filesystem>

#include "import/inputs.h"
#include "import/language/folder.h"
#include "import/language/genai.h"
#include "import/language/importer.h"
#include "import/language/rotary.h"
#include "import/onnx/importer.h"
#include "import/source.h"
#include "import/text/readers.h"
#include "import/tflite/importer.h"
#include "support/check.h"
#include "support/files.h"
#include "support/source_files.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw {
namespace {

bool is_tflite(std::string_view bytes) { return bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3"; }

Graph import_gguf(const ModelSource& source, const ImportOptions& options, LanguageSpec* spec) {
  const Array file(DType::UInt8, {std::ssize(source.bytes)}, const_cast<char*>(source.bytes.data()),
                   source.owner);
  const language::Gguf gguf(source.owner ? file : clone(file), source.path);
  const language::Checkpoint model = language::read_checkpoint(gguf);
  if (spec != nullptr) {
    *spec = language::read_text_keys(gguf, model.context_length());
    spec->short_context = language::short_context(model);
  }
  return language::import_model(model, options);
}

Graph import_folder(const std::string& path, const ImportOptions& options, LanguageSpec* spec) {
  if (language::has_file(path, language::genai_config)) {
    Graph graph = language::import_genai(path, options);
    const language::Config config = language::read_config(path, language::genai_config);
    if (spec != nullptr) {
      *spec = language::read_text_files(path, config.count("model.context_length"));
      // No setting says where these change their frequencies. GenAI also goes by their names.
      const std::optional<std::string> type = config.text("model.type");
      spec->short_context = type == "phi3" || type == "phimoe" ? 4096 : 0;
    }
    return graph;
  }
  const language::Checkpoint model = language::read_checkpoint(path);
  if (spec != nullptr) {
    *spec = language::read_text_files(path, model.context_length());
    spec->short_context = language::short_context(model);
  }
  return language::import_model(model, options);
}

Graph import_model(const ModelSource& source, const ImportOptions& options, LanguageSpec* spec) {
  const std::string name = source.path.empty() ? "the model" : printable(source.path);
  if (const std::string impostor = describe_impostor(source.bytes); !impostor.empty()) {
    throw InvalidModel(name + " " + impostor);
  }
  const auto read = [&] {
    if (!is_tflite(source.bytes)) refuse_signature(options);
    if (language::is_gguf(source.bytes)) return import_gguf(source, options, spec);
    return is_tflite(source.bytes) ? tflite::import_model(source, options)
                                   : onnx::import_model(source, options);
  };
  return source.path.empty() ? read() : with_context([&] { return name; }, read);
}

}  // namespace

Graph import_file(const std::string& path, const ImportOptions& options, LanguageSpec* spec) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    return with_context([&] { return printable(path); },
                        [&] {
                          refuse_signature(options);
                          return import_folder(path, options, spec);
                        });
  }
  const auto file = std::make_shared<const Array>(map_file(path));
  return import_model({bytes_text(*file), file, path}, options, spec);
}

Graph import_bytes(std::span<const std::byte> model, const ImportOptions& options,
                   LanguageSpec* spec) {
  const std::string_view bytes(reinterpret_cast<const char*>(model.data()), model.size());
  return import_model({bytes, nullptr, {}}, options, spec);
}

bool is_language_model(const std::string& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) return true;
  const Reading reading;  // The file may be cut short just now.
  return language::is_gguf(bytes_text(map_file(path)));
}

}  // namespace tw
