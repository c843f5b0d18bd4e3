#include "runtime/dlpack.h"

#include <algorithm>
#include <string>

#include "support/dtype.h"
#include "tilewright/error.h"
#include "tilewright/runtime.h"

namespace tw::runtime {
namespace {

constexpr int max_rank = 64;

std::uint8_t type_code(DType type) {
  if (type == DType::Bool) return TW_DL_BOOL;
  if (type == DType::BFloat16) return kDLBfloat;
  if (is_float(type)) return kDLFloat;
  return is_signed(type) ? kDLInt : kDLUInt;
}

DType element_type(DLDataType given) {
  for (int i = 0; i <= static_cast<int>(DType::Float64); ++i) {
    const DLDataType known = to_dlpack(static_cast<DType>(i));
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1)
      return static_cast<DType>(i);
  }
  throw InvalidInput("the DLPack type (code " + std::to_string(given.code) + ", bits " +
                     std::to_string(given.bits) + ", lanes " + std::to_string(given.lanes) +
                     ") is not supported");
}

bool is_row_major(const DLTensor& tensor) {
  if (tensor.strides == nullptr || std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) {
    return true;
  }
  std::uint64_t stride = 1;
  for (int axis = tensor.ndim; axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
  }
  return true;
}

}  // namespace

DLDataType to_dlpack(DType type) {
  return {type_code(type), static_cast<std::uint8_t>(size_of(type) * 8), 1};
}

DLTensor to_dlpack(const Array& array) {
  return {.data = array.data(),
          .device = {kDLCPU, 0},
          .ndim = static_cast<int>(array.shape().size()),
          .dtype = to_dlpack(array.dtype()),
          .shape = const_cast<std::int64_t*>(array.shape().data())};
}

StridedView from_dlpack(const DLTensor& tensor, bool accepts_cuda) {
  const DLDeviceType place = tensor.device.device_type;
  const bool on_device = accepts_cuda && (place == kDLCUDA || place == kDLCUDAManaged);
  if (!on_device && place != kDLCPU && place != kDLCUDAHost) {
    throw InvalidInput("the tensor is not in host memory (its DLPack device type is " +
                       std::to_string(tensor.device.device_type) + ")");
  }
  if (tensor.ndim < 0 || tensor.ndim > max_rank || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    throw InvalidInput("the tensor needs a shape of at most " + std::to_string(max_rank) + " axes");
  }
  StridedView view{element_type(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim}};
  if (tensor.data != nullptr) {
    view.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  } else if (std::ranges::count(view.shape, 0) == 0) {
    throw InvalidInput("the tensor's data is null");
  }
  if (on_device) {
    if (!is_row_major(tensor)) throw InvalidInput("a tensor on a CUDA device must be contiguous");
    return view;
  }
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis) {
    view.strides.push_back(tensor.strides[axis] * size_of(view.dtype));
  }
  return view;
}

}  // namespace tw::runtime
