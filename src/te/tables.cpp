#include "te/tables.h"

#include "support/strided.h"
#include "te/definition.h"

namespace tw::te {
namespace {

/// A table's definition is null, as an input's is. That pointer owns the elements, as its deleter.
struct Elements {
  Array array;
  void operator()(const Definition* /*null*/) const {}
};

}  // namespace

Tensor constant(const Array& array, std::string name) {
  TensorNode node =
      *make_tensor(std::move(name), array.dtype(), to_shape(array.shape())).operator->();
  node.definition = std::shared_ptr<const Definition>(nullptr, Elements{clone(array)});
  return Tensor(std::make_shared<const TensorNode>(std::move(node)));
}

const Array* table_of(const Tensor& tensor) {
  const auto* elements = std::get_deleter<Elements>(tensor->definition);
  return elements != nullptr ? &elements->array : nullptr;
}

}  // namespace tw::te
