// Version 2 fills in structures that the caller owns, and describes an operation before it chooses
// a primitive. Version 3 has only handles, and does both in one call.
#include "runtime/plugins/dnnl_api.h"

#include <algorithm>
#include <array>
#include <map>

#include "tilewright/error.h"

namespace tw::runtime::dnnl {
namespace {

// The values of the library's enumerations, where the two versions agree.
constexpr int success = 0, out_of_memory = 1, unimplemented = 3;
constexpr int cpu_engine = 1, in_order_stream = 1, user_scratchpad = 1, any_tag = 1, float32 = 3;
constexpr int inference = 0x60, direct_convolution = 1, accurate_softmax = 0x30000;
constexpr int query_weights = 0x83, query_scratchpad = 0x88;

/// Room for version 2's structures, which take 696 bytes for a format and 5,976 for a convolution.
using FormatStorage = std::array<std::int64_t, 128>;
using OperationStorage = std::array<std::int64_t, 1024>;

/// In version 2 and in version 3. The logarithm is left out: version 2 gives -1.4e-6 for that of 1.
const std::map<std::string, std::array<int, 2>>& activations() {
  static const std::map<std::string, std::array<int, 2>> codes{
      {"relu", {0x1f, 0x20}}, {"tanh", {0x2f, 0x21}},    {"abs", {0x5f, 0x24}},
      {"sqrt", {0x6f, 0x25}}, {"sigmoid", {0xaf, 0x29}}, {"exp", {0xbf, 0x2a}},
      {"clip", {0xff, 0x2e}}};
  return codes;
}

const std::map<std::string, int>& binaries() {
  static const std::map<std::string, int> codes{{"add", 0x1fff0},     {"multiply", 0x1fff1},
                                                {"maximum", 0x1fff2}, {"minimum", 0x1fff3},
                                                {"divide", 0x1fff4},  {"subtract", 0x1fff5}};
  return codes;
}

void check(int status, const char* function) {
  if (status == out_of_memory) throw Error("out of memory");
  if (status != success) throw Error(function + (" returned " + std::to_string(status)));
}

constexpr const char* remedy = "install Debian's libdnnl2 or conda-forge's onednn";

struct Api {
  Api() {
    if (version[0] != 3 && (version[0] != 2 || version[1] < 3)) {
      throw Unsupported("oneDNN " + version_text() + " is not one of the versions 2.3 to 3.x; " +
                        remedy);
    }
    check(library.get<int(void**, int, std::size_t)>("dnnl_engine_create")(&engine, cpu_engine, 0),
          "dnnl_engine_create");
  }

  std::string version_text() const {
    return std::to_string(version[0]) + "." + std::to_string(version[1]) + "." +
           std::to_string(version[2]);
  }

  VendorLibrary library{"oneDNN", "TILEWRIGHT_DNNL", std::array{"libdnnl.so.3", "libdnnl.so.2"},
                        remedy};
  const int* version = library.get<const int*()>("dnnl_version")();
  void* engine = nullptr;
  OpenMp open_mp{library.find<int()>("omp_get_max_threads"),
                 library.find<void(int)>("omp_set_num_threads"),
                 library.find<int()>("omp_get_thread_num"),
                 library.find<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel")};

  // What every run calls is looked up once.
  using Execute = int(void*, void*, int, const Argument*);
  Execute* execute = library.get<Execute>("dnnl_primitive_execute");
  int (*wait)(void*) = library.get<int(void*)>("dnnl_stream_wait");
  int (*set_data)(void*, void*) = library.get<int(void*, void*)>("dnnl_memory_set_data_handle");
};

const Api& api() {
  static const Api* const loaded = new Api;
  return *loaded;
}

bool is_old() { return api().version[0] == 2; }

/// The types of the arguments are those of the function's parameters.
template <class Result = int, class... Arguments>
Result call(const char* function, Arguments... arguments) {
  return api().library.get<Result(Arguments...)>(function)(arguments...);
}

Handle owned(void* object, const char* destructor) {
  return {object, api().library.get<int(void*)>(destructor)};
}

template <class... Arguments>
Handle create(const char* constructor, const char* destructor, Arguments... arguments) {
  void* object = nullptr;
  check(call(constructor, &object, arguments...), constructor);
  return owned(object, destructor);
}

/// The library reads whole arrays of twelve.
struct Dims {
  explicit Dims(const Numbers& numbers) { std::ranges::copy(numbers, values.begin()); }
  const std::int64_t* get() const { return values.data(); }
  std::array<std::int64_t, 12> values{};
};

template <class Last>
Handle make_format(const char* old_function, const char* function, const Numbers& shape,
                   Last last) {
  const auto rank = static_cast<int>(shape.size());
  if (!is_old())
    return create(function, "dnnl_memory_desc_destroy", rank, Dims(shape).get(), float32, last);
  Handle format = std::make_shared<FormatStorage>();
  check(call(old_function, format.get(), rank, Dims(shape).get(), float32, last), old_function);
  return format;
}

int code_of(const Activation& activation) { return activations().at(activation.op)[!is_old()]; }

/// With a scratchpad that the caller owns, a primitive can run on any thread.
Handle attributes(const Epilogue& epilogue = {}) {
  Handle result = create("dnnl_primitive_attr_create", "dnnl_primitive_attr_destroy");
  const Handle steps = create("dnnl_post_ops_create", "dnnl_post_ops_destroy");
  const auto must = [](const char* function, auto... arguments) {
    check(call(function, arguments...), function);
  };
  if (epilogue.adds_destination) {
    constexpr const char* append = "dnnl_post_ops_append_sum";
    is_old() ? must(append, steps.get(), 1.0F) : must(append, steps.get(), 1.0F, 0, 0);
  }
  if (const std::optional<Activation>& last = epilogue.activation) {
    constexpr const char* append = "dnnl_post_ops_append_eltwise";
    is_old() ? must(append, steps.get(), 1.0F, code_of(*last), last->low, last->high)
             : must(append, steps.get(), code_of(*last), last->low, last->high);
  }
  must("dnnl_primitive_attr_set_post_ops", result.get(), steps.get());
  must("dnnl_primitive_attr_set_scratchpad_mode", result.get(), user_scratchpad);
  return result;
}

template <class... Arguments>
Handle choose(const char* function, Arguments... arguments) {
  void* description = nullptr;
  const int status = call(function, &description, arguments...);
  if (status == unimplemented) return nullptr;
  check(status, function);
  return owned(description, "dnnl_primitive_desc_destroy");
}

template <class... Arguments>
Handle describe_old(const char* function, const Epilogue& epilogue, Arguments... arguments) {
  OperationStorage operation{};
  check(call(function, operation.data(), arguments...), function);
  return choose("dnnl_primitive_desc_create", operation.data(), attributes(epilogue).get(),
                api().engine, static_cast<void*>(nullptr));
}

template <class... Arguments>
Handle describe_new(const char* function, const Epilogue& epilogue, Arguments... arguments) {
  return choose(function, api().engine, arguments..., attributes(epilogue).get());
}

template <class... Arguments>
Handle describe(const char* old_function, const char* function, const Epilogue& epilogue,
                Arguments... arguments) {
  return is_old() ? describe_old(old_function, epilogue, arguments...)
                  : describe_new(function, epilogue, arguments...);
}

Handle query_format(const Handle& description, int what) {
  return {description, call<void*>("dnnl_primitive_desc_query_md", description.get(), what, 0)};
}

}  // namespace

std::string load() {
  return "oneDNN " + api().version_text() + " in " + file_of(reinterpret_cast<void*>(api().wait));
}

const OpenMp& open_mp() { return api().open_mp; }

Handle strided_format(const Numbers& shape, const Numbers& strides) {
  return make_format("dnnl_memory_desc_init_by_strides", "dnnl_memory_desc_create_with_strides",
                     shape, Dims(strides).get());
}

Handle any_format(const Numbers& shape) {
  return make_format("dnnl_memory_desc_init_by_tag", "dnnl_memory_desc_create_with_tag", shape,
                     any_tag);
}

bool same_format(const Handle& a, const Handle& b) {
  return call("dnnl_memory_desc_equal", a.get(), b.get()) != 0;
}

std::int64_t bytes_of(const Handle& format) {
  return format ? call<std::int64_t>("dnnl_memory_desc_get_size", format.get()) : 0;
}

bool has_activation(const std::string& op) { return activations().contains(op); }
bool has_binary(const std::string& op) { return binaries().contains(op); }

Handle convolution(const Handle& source, const Handle& weights, const Handle& bias,
                   const Handle& result, const Windows& windows, Numbers dilations,
                   const Epilogue& epilogue) {
  for (std::int64_t& gap : dilations) --gap;
  return describe("dnnl_dilated_convolution_forward_desc_init",
                  "dnnl_convolution_forward_primitive_desc_create", epilogue, inference,
                  direct_convolution, source.get(), weights.get(), bias.get(), result.get(),
                  Dims(windows.strides).get(), Dims(dilations).get(), Dims(windows.before).get(),
                  Dims(windows.after).get());
}

Handle matmul(const Handle& source, const Handle& weights, const Handle& bias, const Handle& result,
              const Epilogue& epilogue) {
  return describe("dnnl_matmul_desc_init", "dnnl_matmul_primitive_desc_create", epilogue,
                  source.get(), weights.get(), bias.get(), result.get());
}

Handle binary(const std::string& op, const Handle& left, const Handle& right,
              const Epilogue& epilogue) {
  return describe("dnnl_binary_desc_init", "dnnl_binary_primitive_desc_create", epilogue,
                  binaries().at(op), left.get(), right.get(), left.get());
}

Handle eltwise(const Activation& activation, const Handle& format) {
  const int code = code_of(activation);
  return is_old() ? describe_old("dnnl_eltwise_forward_desc_init", {}, inference, code,
                                 format.get(), activation.low, activation.high)
                  : describe_new("dnnl_eltwise_forward_primitive_desc_create", {}, inference, code,
                                 format.get(), format.get(), activation.low, activation.high);
}

Handle softmax(const Handle& format, int axis) {
  return is_old()
             ? describe_old("dnnl_softmax_forward_desc_init", {}, inference, format.get(), axis)
             : describe_new("dnnl_softmax_forward_primitive_desc_create", {}, inference,
                            accurate_softmax, format.get(), format.get(), axis);
}

Handle reorder(const Handle& source, const Handle& result) {
  return choose("dnnl_reorder_primitive_desc_create", source.get(), api().engine, result.get(),
                api().engine, attributes().get());
}

Handle pooling(Pooling kind, const Handle& source, const Handle& result, const Numbers& window,
               const Windows& windows) {
  const Dims strides(windows.strides), sides(window), before(windows.before), after(windows.after);
  const auto code = static_cast<int>(kind);
  return is_old()
             ? describe_old("dnnl_pooling_forward_desc_init", {}, inference, code, source.get(),
                            result.get(), strides.get(), sides.get(), before.get(), after.get())
             : describe_new("dnnl_pooling_forward_primitive_desc_create", {}, inference, code,
                            source.get(), result.get(), strides.get(), sides.get(),
                            Dims(Numbers{}).get(), before.get(), after.get());
}

Handle weights_format(const Handle& description) {
  return query_format(description, query_weights);
}

Handle scratchpad_format(const Handle& description) {
  return query_format(description, query_scratchpad);
}

Handle make_primitive(const Handle& description) {
  return create("dnnl_primitive_create", "dnnl_primitive_destroy", description.get());
}

Handle make_memory(const Handle& format) {
  return create("dnnl_memory_create", "dnnl_memory_destroy", format.get(), api().engine,
                static_cast<void*>(nullptr));
}

Handle make_stream() {
  return create("dnnl_stream_create", "dnnl_stream_destroy", api().engine, in_order_stream);
}

void point_at(const Handle& memory, void* data) {
  check(api().set_data(memory.get(), data), "dnnl_memory_set_data_handle");
}

void execute(const Handle& primitive, const Handle& stream, std::span<const Argument> arguments) {
  check(api().execute(primitive.get(), stream.get(), static_cast<int>(arguments.size()),
                      arguments.data()),
        "dnnl_primitive_execute");
  check(api().wait(stream.get()), "dnnl_stream_wait");
}

}  // namespace tw::runtime::dnnl
