// A plug-in that runs a region's JSON. Models that use it load it, as they would a device's driver.
#include <tilewright/plugin.h>

#include "formula.h"

namespace {

struct Job {
  const Formula& formula;
  void* const* tensors;
  float* registers;  ///< A row for each thread.
};

void compute(void* closure, int64_t begin, int64_t end, int64_t thread) {
  const auto& [formula, tensors, registers] = *static_cast<const Job*>(closure);
  float* values = registers + thread * formula.tensor_count;
  for (int64_t i = begin; i < end; ++i) {
    void* const* tensor = tensors;
    for (const int input : formula.inputs) values[input] = static_cast<const float*>(*tensor++)[i];
    for (const Formula::Step& step : formula.steps) {
      const float a = values[step.left];
      const float b = values[step.right];
      values[step.result] = step.op == "add"        ? a + b
                            : step.op == "subtract" ? a - b
                            : step.op == "multiply" ? a * b
                                                    : (a < 0 ? 0 : a);
    }
    for (const int output : formula.outputs) static_cast<float*>(*tensor++)[i] = values[output];
  }
}

const char* run(void* state, void* const* tensors, const int64_t* sizes,
                const tw_services* services) {
  const auto& formula = *static_cast<const Formula*>(state);
  int64_t count = formula.fixed_size;
  for (const int index : formula.open_sizes) count *= sizes[index];
  const int64_t bytes = services->threads * formula.tensor_count * int64_t{sizeof(float)};
  Job job{formula, tensors, static_cast<float*>(services->scratch(services, bytes))};
  if (job.registers == nullptr) return "out of memory";
  services->parallel_for(services, compute, &job, count);
  return nullptr;
}

const char* create(const char* region, void** state) {
  *state = new Formula(region);
  return nullptr;
}

}  // namespace

const tw_plugin* tw_plugin_entry() {
  static const tw_plugin plugin = [] {
    tw_plugin fields{TW_PLUGIN_VERSION, "interpreter"};
    fields.refuse = refuse;
    fields.create = create;
    fields.run = run;
    fields.destroy = [](void* state) { delete static_cast<Formula*>(state); };
    return fields;
  }();
  return &plugin;
}
