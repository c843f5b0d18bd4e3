#pragma once

#include <filesystem>
#include <map>

#include "import/onnx/proto.h"
#include "import/onnx/wire.h"
#include "support/spill.h"

namespace tw::onnx {

/// Reads the tensors of one model. Their elements stay in the mapped files where they are aligned.
class TensorReader {
 public:
  explicit TensorReader(const ModelSource& source) : source_(source) {}

  TensorProto read(Message message);
  TensorProto read_sparse(Message message);

 private:
  struct Fields;

  Array decode(const Fields& fields, DType type);
  Array decode_nibbles(Fields fields, bool has_sign);
  Array read_external(const Fields& fields, DType type);
  std::filesystem::path locate(std::string_view location) const;

  const ModelSource& source_;
  std::map<std::string_view, std::shared_ptr<const Array>> files_;
  Spill spill_;  ///< For the elements that cannot stay where they are.
};

}  // namespace tw::onnx
