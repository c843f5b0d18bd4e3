// Resource variables. A handle is the number of its variable, and is known when compiling.
#include "import/tflite/operators.h"
#include "import/tflite/schema.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

Term handle(const Call& call) {
  const auto& options = options_of<schema::VarHandle>(call.op);
  return call.composer.scalar(
      DType::Int64,
      call.variables.of_resource(bytes_of(options.container()), bytes_of(options.name())));
}

Variables::Id variable_of(const Call& call) { return call.integer(0, "the variable's handle"); }

Term read(const Call& call) { return call.variables.read(variable_of(call), call.output_tensor()); }

Terms assign(const Call& call) {
  call.variables.write(variable_of(call), call.input(1));
  return {};
}

/// The importer has converted its subgraph beforehand, into the initial values.
Terms call_once(const Call& call) {
  if (call.variables.any_written()) throw Unsupported("it must come before every assignment");
  return {};
}

}  // namespace

Operators resource_operators() {
  return {
      {"ASSIGN_VARIABLE", assign},
      {"CALL_ONCE", call_once},
      {"READ_VARIABLE", read},
      {"VAR_HANDLE", handle},
  };
}

}  // namespace tw::tflite
