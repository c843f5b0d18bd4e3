// A plug-in that turns a region into C. The code is linked into the model, which then runs without
// it.
#include <tilewright/plugin.h>

#include <sstream>

#include "formula.h"

namespace {

const char* generate(const char* region, const char* function, const char* /*target*/,
                     const tw_code_sink* sink) {
  const Formula formula(region);
  std::ostringstream code;
  code << "#include <stdint.h>\n"
       << "const char* " << function
       << "(void* state, void* const* tensors, const int64_t* sizes, const void* services) {\n"
       << "  const int64_t count = INT64_C(" << formula.fixed_size << ")";
  for (const int index : formula.open_sizes) code << " * sizes[" << index << "]";
  code << ";\n  for (int64_t i = 0; i < count; ++i) {\n";
  int position = 0;
  for (const int input : formula.inputs)
    code << "    const float t" << input << " = ((const float*)tensors[" << position++
         << "])[i];\n";
  for (const auto& [op, left, right, result] : formula.steps) {
    const char* sign = op == "add" ? " + " : op == "subtract" ? " - " : " * ";
    code << "    const float t" << result << " = t" << left << (op == "relu" ? " < 0 ? 0 : " : sign)
         << "t" << right << ";\n";
  }
  for (const int output : formula.outputs)
    code << "    ((float*)tensors[" << position++ << "])[i] = t" << output << ";\n";
  code << "  }\n  return 0;\n}\n";
  sink->add_c_source(sink, code.str().c_str());
  return nullptr;
}

}  // namespace

const tw_plugin* tw_plugin_entry() {
  static const tw_plugin plugin = [] {
    tw_plugin fields{TW_PLUGIN_VERSION, "generator"};
    fields.refuse = refuse;
    fields.generate = generate;
    return fields;
  }();
  return &plugin;
}
