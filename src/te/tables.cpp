#include "te/tables.h"

#include "support/strided.h"
#include "te/definition.h"

namespace tw::te {

Tensor constant(const Array& array, std::string name) {
  TensorNode node =
      *make_tensor(std::move(name), array.dtype(), to_shape(array.shape())).operator->();
  node.table = std::make_shared<const Array>(clone(array));
  return Tensor(std::make_shared<const TensorNode>(std::move(node)));
}

const Array* table_of(const Tensor& tensor) { return tensor->table.get(); }

}  // namespace tw::te
