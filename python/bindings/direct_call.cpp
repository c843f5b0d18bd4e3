// Runs a model on a framework's own tensors and threads. A network whose weights are inputs passes
// hundreds of tensors in each call, and `__dlpack__` would take longer than the network does.
#include "direct_call.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/dlpack.h"
#include "runtime/thread_count.h"
#include "runtime/thread_pool.h"
#include "support/strided.h"
#include "tilewright/model.h"
#include "values.h"

namespace tw::python {
namespace {

/// The start of DLPack's `DLPackExchangeAPI`, which is newer than the header that we require.
struct Exchange {
  std::uint32_t major, minor;
  const Exchange* previous;
  void *allocate, *to_managed, *from_managed;
  int (*describe)(void* object, DLTensor* tensor);
};

/// The axes of a tensor, in the order in which the model has them.
using Order = std::vector<std::int64_t>;

std::vector<Order> to_orders(const nb::list& orders) {
  std::vector<Order> result;
  for (const nb::handle order : orders) {
    result.emplace_back();
    for (const nb::handle axis : order) result.back().push_back(to_integer(axis, "an axis"));
    const auto is_axis = [&](std::int64_t axis) {
      return axis >= 0 && axis < std::ssize(result.back());
    };
    if (!std::ranges::all_of(result.back(), is_axis)) throw InvalidInput("an axis is out of range");
  }
  return result;
}

class DirectCall {
 public:
  DirectCall(Model model, const nb::capsule& exchange, const nb::list& inputs,
             const nb::list& outputs, std::uintptr_t team)
      : model_(std::move(model)),
        exchange_(*static_cast<const Exchange*>(exchange.data("dlpack_exchange_api"))),
        inputs_(to_orders(inputs)),
        outputs_(to_orders(outputs)),
        team_(std::bit_cast<runtime::ThreadPool::Team>(team)) {
    if (exchange_.major != 1 || exchange_.describe == nullptr)
      throw Unsupported("the framework offers no known version of DLPack's exchange functions");
    if (inputs_.size() != model_.inputs().size() || outputs_.size() != model_.outputs().size())
      throw InvalidInput("each input and output needs an order of its axes");
  }

  void run(const nb::list& inputs, const nb::list& outputs) {
    if (inputs.size() != inputs_.size() || outputs.size() != outputs_.size())
      throw InvalidInput("the numbers of tensors do not suit the model");
    // A caller that finds the table taken makes its own.
    Table table = std::exchange(table_, {});
    for (std::size_t i = table.entries.size(); i < inputs_.size(); ++i)
      table.entries.push_back(&table.feeds[model_.inputs()[i].name]);
    StridedView view;
    std::vector<Array*> copies;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      describe(inputs[i], inputs_[i], view);
      *table.entries[i] = to_dense(view);
      if (table.entries[i]->data() != view.data) copies.push_back(table.entries[i]);
    }
    std::vector<StridedView> views(outputs_.size());
    std::vector<Array> arrays;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      describe(outputs[i], outputs_[i], views[i]);
      arrays.push_back(to_dense(views[i]));
    }
    without_gil([&] {
      runtime::ThreadPool::borrow(team_, threads_, [&] { model_.run(table.feeds, arrays); });
      for (std::size_t i = 0; i < views.size(); ++i) write_back(arrays[i], views[i]);
    });
    for (Array* copy : copies) *copy = Array();
    table_ = std::move(table);
  }

 private:
  /// The feeds, with the entry of each input. They keep no tensor alive.
  struct Table {
    Feeds feeds;
    std::vector<Array*> entries;
  };

  void describe(nb::handle tensor, const Order& order, StridedView& view) const {
    DLTensor described{.device = {kDLCPU, 0}};
    if (exchange_.describe(tensor.ptr(), &described) != 0) {
      const nb::python_error error;
      throw InvalidInput(std::string("a tensor has no plain memory: ") +
                         nb::str(error.value()).c_str());
    }
    if (described.ndim != std::ssize(order)) throw InvalidInput("a tensor has the wrong rank");
    view = runtime::from_dlpack(described, false);
    for (std::size_t axis = 0; axis < order.size(); ++axis) {
      view.shape[axis] = described.shape[order[axis]];
      view.strides[axis] = described.strides[order[axis]] * size_of(view.dtype);
    }
  }

  Model model_;
  const Exchange& exchange_;
  std::vector<Order> inputs_, outputs_;
  runtime::ThreadPool::Team team_;
  int threads_ = runtime::thread_count(model_.threads());
  Table table_;  ///< Guarded by the GIL.
};

}  // namespace

void bind_direct_call(nb::module_& module) {
  nb::class_<DirectCall>(module, "DirectCall")
      .def(nb::init<Model, const nb::capsule&, const nb::list&, const nb::list&, std::uintptr_t>(),
           nb::arg("model"), nb::arg("exchange"), nb::arg("inputs"), nb::arg("outputs"),
           nb::arg("team"))
      .def("__call__", &DirectCall::run, nb::arg("inputs"), nb::arg("outputs"));
}

}  // namespace tw::python
