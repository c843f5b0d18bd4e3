#include <deque>
#include <exception>
#include <string>
#include <utility>

#include "runtime/dlpack.h"
#include "runtime/file_range.h"
#include "runtime/session.h"
#include "support/check.h"
#include "tilewright/runtime.h"

namespace tw::runtime {
namespace {

/// A `tw_tensor_info` and the arrays that it points into.
struct Description {
  explicit Description(const TensorInfo& tensor) {
    for (const Dim& dim : tensor.shape) {
      const auto* symbol = std::get_if<std::string>(&dim);
      shape.push_back(symbol ? -1 : std::get<std::int64_t>(dim));
      symbols.push_back(symbol ? symbol->c_str() : nullptr);
    }
    info = {tensor.name.c_str(), to_dlpack(tensor.dtype), static_cast<int>(shape.size()),
            shape.data(), symbols.data()};
  }

  std::vector<std::int64_t> shape;
  std::vector<const char*> symbols;
  tw_tensor_info info{};
};

std::string& last_error() {
  thread_local std::string message;
  return message;
}

tw_status report(tw_status status, const std::exception& error) noexcept {
  try {
    last_error() = error.what();
  } catch (const std::bad_alloc&) {
    last_error() = "out of memory";  // Short enough to need no allocation.
  }
  return status;
}

template <class Action>
tw_status guarded(const Action& action) noexcept {
  try {
    action();
    return TW_OK;
  } catch (const InvalidModel& error) {
    return report(TW_INVALID_MODEL, error);
  } catch (const Unsupported& error) {
    return report(TW_UNSUPPORTED, error);
  } catch (const InvalidInput& error) {
    return report(TW_INVALID_INPUT, error);
  } catch (const std::exception& error) {
    return report(TW_ERROR, error);
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) throw InvalidInput(std::string("the argument `") + name + "` is NULL");
  return *pointer;
}

template <class List>
const auto& item(const List& list, std::size_t index) {
  if (index >= list.size()) {
    throw InvalidInput("the index " + std::to_string(index) + " is not under " +
                       std::to_string(list.size()));
  }
  return list[index];
}

struct Tensors {
  std::vector<StridedView> views;
  std::vector<Array> dense;
};

Tensors take_tensors(const DLTensor* tensors, std::size_t count, const char* name, bool cuda) {
  Tensors result;
  for (std::size_t i = 0; i < count; ++i) {
    const DLTensor& tensor = (&required(tensors, name))[i];
    with_context(
        [&] { return name + ('[' + std::to_string(i) + ']'); },
        [&] {
          result.dense.push_back(to_dense(result.views.emplace_back(from_dlpack(tensor, cuda))));
        });
  }
  return result;
}

}  // namespace
}  // namespace tw::runtime

using namespace tw::runtime;

struct tw_model {
  std::shared_ptr<const Library> library;
  std::deque<Description> inputs;
  std::deque<Description> outputs;
};

struct tw_session {
  Session session;
  std::vector<tw::Array> outputs;
};

const char* tw_last_error() { return last_error().c_str(); }

namespace {

tw_model* model_of(std::shared_ptr<const Library> library) {
  auto model = std::make_unique<tw_model>();
  for (const auto& input : library->metadata().inputs) model->inputs.emplace_back(input);
  for (const auto& output : library->metadata().outputs) model->outputs.emplace_back(output);
  model->library = std::move(library);
  return model.release();
}

}  // namespace

tw_status tw_model_open(const char* path, tw_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    *model = model_of(std::make_shared<Library>(std::string(&required(path, "path"))));
  });
}

tw_status tw_model_open_fd(int fd, int64_t offset, int64_t length, tw_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    *model = model_of(std::make_shared<Library>(FileRange{fd, offset, length}));
  });
}

tw_status tw_model_open_bytes(const void* bytes, size_t length, tw_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    const tw::Array file(tw::DType::UInt8, {static_cast<std::int64_t>(length)},
                         &required(static_cast<char*>(const_cast<void*>(bytes)), "bytes"));
    *model = model_of(std::make_shared<Library>(std::span(&file, 1)));
  });
}

const char* tw_model_target(const tw_model* model) {
  return model ? model->library->metadata().target.c_str() : nullptr;
}

void tw_model_close(tw_model* model) { delete model; }

size_t tw_model_input_count(const tw_model* model) { return model ? model->inputs.size() : 0; }

size_t tw_model_output_count(const tw_model* model) { return model ? model->outputs.size() : 0; }

tw_status tw_model_input(const tw_model* model, size_t index, const tw_tensor_info** info) {
  return guarded(
      [&] { required(info, "info") = &item(required(model, "model").inputs, index).info; });
}

tw_status tw_model_output(const tw_model* model, size_t index, const tw_tensor_info** info) {
  return guarded(
      [&] { required(info, "info") = &item(required(model, "model").outputs, index).info; });
}

tw_status tw_session_create(const tw_model* model, int threads, tw_session** session) {
  return guarded([&] {
    required(session, "session") = nullptr;
    *session = new tw_session{Session(required(model, "model").library, threads)};
  });
}

tw_status tw_session_copy(const tw_session* session, tw_session** copy) {
  return guarded([&] {
    required(copy, "copy") = nullptr;
    *copy = new tw_session{required(session, "session").session.branch()};
  });
}

tw_status tw_session_reset(tw_session* session) {
  return guarded([&] { required(session, "session").session.state().reset(); });
}

tw_status tw_session_truncate(tw_session* session, int64_t length) {
  return guarded([&] { required(session, "session").session.state().truncate(length); });
}

void tw_session_destroy(tw_session* session) { delete session; }

namespace {

tw_status run(tw_session* session, const DLTensor* inputs, size_t input_count,
              const DLTensor* outputs, size_t output_count, std::optional<void*> stream) {
  return guarded([&] {
    const std::vector<tw::Array> previous = std::exchange(required(session, "session").outputs, {});
    const bool cuda = session->session.metadata().device.kind == "cuda";
    const Tensors in = take_tensors(inputs, input_count, "inputs", cuda);
    const Tensors out = take_tensors(outputs, output_count, "outputs", cuda);
    tw::check_apart(out.views);
    std::vector<tw::Array> results = session->session.run(in.dense, out.dense, nullptr, stream);
    for (std::size_t i = 0; i < output_count; ++i) write_back(results[i], out.views[i]);
    if (output_count == 0) session->outputs = std::move(results);
  });
}

}  // namespace

tw_status tw_session_run(tw_session* session, const DLTensor* inputs, size_t input_count,
                         const DLTensor* outputs, size_t output_count) {
  return run(session, inputs, input_count, outputs, output_count, {});
}

tw_status tw_session_run_on_stream(tw_session* session, const DLTensor* inputs, size_t input_count,
                                   const DLTensor* outputs, size_t output_count, void* stream) {
  return run(session, inputs, input_count, outputs, output_count, stream);
}

tw_status tw_session_output(const tw_session* session, size_t index, DLTensor* output) {
  return guarded([&] {
    if (required(session, "session").outputs.empty()) {
      throw tw::InvalidInput("the session holds no outputs; run it with an `output_count` of 0");
    }
    required(output, "output") = to_dlpack(item(session->outputs, index));
  });
}
