// As much of CUDA's driver interface as the runtime uses.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/device/driver_library.h"

namespace tw::runtime::cuda {

using Status = int;
using Handle = void*;

constexpr Status out_of_memory = 2;
constexpr unsigned device_memory = 2;

enum DeviceAttribute : int {  // NOLINT(performance-enum-size): the driver's own type.
  MaxThreads = 1,
  MaxGridX = 5,
  Major = 75,
  Minor = 76,
  MaxSharedBytes = 97,
};

/// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelParameters {
  Handle function = nullptr;
  std::array<unsigned, 3> grid{}, block{};
  unsigned dynamic_shared_bytes = 0;
  void** arguments = nullptr;
  std::array<void*, 3> unused{};
};

/// CUDA_MEMCPY3D_v2
struct CopyParameters {
  struct End {
    std::array<std::size_t, 4> start{};
    unsigned memory_type = device_memory;
    void* host = nullptr;
    DeviceAddress address = 0;
    std::array<void*, 2> unused{};
    std::size_t pitch = 0, height = 0;
  };

  End from, to;
  std::size_t bytes = 0, height = 1, depth = 1;
};

struct Api {
  DriverLibrary library{{"libcuda.so.1"}, "install NVIDIA's driver to run models for cuda"};
  Status (*init)(unsigned) = library["cuInit"];
  Status (*version)(int*) = library["cuDriverGetVersion"];
  Status (*error_text)(Status, const char**) = library["cuGetErrorString"];
  Status (*count)(int*) = library["cuDeviceGetCount"];
  Status (*get)(int*, int) = library["cuDeviceGet"];
  Status (*name)(char*, int, int) = library["cuDeviceGetName"];
  Status (*attribute)(int*, int, int) = library["cuDeviceGetAttribute"];
  Status (*retain)(Handle*, int) = library["cuDevicePrimaryCtxRetain"];
  Status (*release)(int) = library["cuDevicePrimaryCtxRelease_v2"];
  Status (*push)(Handle) = library["cuCtxPushCurrent_v2"];
  Status (*pop)(Handle*) = library["cuCtxPopCurrent_v2"];

  Status (*load)(Handle*, const void*) = library["cuModuleLoadData"];
  Status (*unload)(Handle) = library["cuModuleUnload"];
  Status (*function)(Handle*, Handle, const char*) = library["cuModuleGetFunction"];
  Status (*set_attribute)(Handle, int, int) = library["cuFuncSetAttribute"];
  Status (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   Handle, void**, void**) = library["cuLaunchKernel"];

  Status (*allocate)(DeviceAddress*, std::size_t) = library["cuMemAlloc_v2"];
  Status (*free)(DeviceAddress) = library["cuMemFree_v2"];
  Status (*pointer_attribute)(void*, int, DeviceAddress) = library["cuPointerGetAttribute"];
  Status (*upload)(DeviceAddress, const void*, std::size_t,
                   Handle) = library["cuMemcpyHtoDAsync_v2"];
  Status (*download)(void*, DeviceAddress, std::size_t, Handle) = library["cuMemcpyDtoHAsync_v2"];
  Status (*copy)(DeviceAddress, DeviceAddress, std::size_t,
                 Handle) = library["cuMemcpyDtoDAsync_v2"];

  Status (*create_stream)(Handle*, unsigned) = library["cuStreamCreate"];
  Status (*destroy_stream)(Handle) = library["cuStreamDestroy_v2"];
  Status (*finish_stream)(Handle) = library["cuStreamSynchronize"];
  Status (*is_capturing)(Handle, int*) = library["cuStreamIsCapturing"];
  Status (*follow_event)(Handle, Handle, unsigned) = library["cuStreamWaitEvent"];
  Status (*create_event)(Handle*, unsigned) = library["cuEventCreate"];
  Status (*destroy_event)(Handle) = library["cuEventDestroy_v2"];
  Status (*record_event)(Handle, Handle) = library["cuEventRecord"];
  Status (*finish_event)(Handle) = library["cuEventSynchronize"];

  std::string explain(Status status) const;
};

/// Drivers before CUDA 12 lack some of these. They load no kernels either, and are told why.
struct GraphApi {
  const DriverLibrary& library;
  Status (*create)(Handle*, unsigned) = library["cuGraphCreate"];
  Status (*destroy)(Handle) = library["cuGraphDestroy"];
  Status (*add_kernel)(Handle*, Handle, const Handle*, std::size_t,
                       const KernelParameters*) = library["cuGraphAddKernelNode_v2"];
  Status (*add_copy)(Handle*, Handle, const Handle*, std::size_t, const CopyParameters*,
                     Handle) = library["cuGraphAddMemcpyNode"];
  Status (*instantiate)(Handle*, Handle, std::uint64_t) = library["cuGraphInstantiateWithFlags"];
  Status (*destroy_instance)(Handle) = library["cuGraphExecDestroy"];
  Status (*set_kernel)(Handle, Handle,
                       const KernelParameters*) = library["cuGraphExecKernelNodeSetParams_v2"];
  Status (*set_copy)(Handle, Handle, const CopyParameters*,
                     Handle) = library["cuGraphExecMemcpyNodeSetParams"];
  Status (*launch)(Handle, Handle) = library["cuGraphLaunch"];
};

/// Throws `Unsupported` if there is no driver.
const Api& api();

/// The version of CUDA that the driver serves, such as 13000 for 13.0.
int driver_version();

/// Starts the driver, and finds the device that TILEWRIGHT_DEVICE numbers, or else the first.
struct Card {
  Card();

  std::string name() const;
  int ask(int attribute) const;
  int arch() const { return 10 * ask(Major) + ask(Minor); }  ///< 80 for sm_80.

  /// Throws as a `Device` does.
  void check(Status status, std::string_view action) const;

  const Api& cu = api();
  int ordinal = 0, id = 0;
};

/// A card's primary context, which is where other libraries keep their tensors.
struct Context : Card {
  Handle handle = nullptr;
  std::vector<KernelParameters> kernels;  ///< Follows `DeviceCode::launches`.
};

/// Makes a context the thread's own for a while.
class Current {
 public:
  explicit Current(const Context& context) noexcept
      : cu_(context.cu), is_pushed_(cu_.push(context.handle) == 0) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

 private:
  const Api& cu_;
  bool is_pushed_;  ///< If not, the calls that need it fail.
};

std::shared_ptr<Queue> open_queue(const Context& context);

}  // namespace tw::runtime::cuda
