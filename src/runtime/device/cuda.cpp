// CUDA's driver interface. Work goes to the default stream of the primary context, which is where
// other libraries keep their tensors, and which DLPack's producers wait for.
#include <vector>

#include "runtime/device/cuda_limits.h"
#include "runtime/device/device.h"
#include "runtime/device/driver_library.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

using Status = int;
using Handle = void*;

constexpr Status out_of_memory = 2;
constexpr Status no_device = 100;

enum DeviceAttribute : int {  // NOLINT(performance-enum-size): the driver's own type.
  MaxThreads = 1,
  MaxGridX = 5,
  Major = 75,
  Minor = 76,
  MaxSharedBytes = 97,
};
constexpr int function_dynamic_shared_bytes = 8;
constexpr int pointer_memory_type = 2;
constexpr int pointer_device_ordinal = 9;
constexpr unsigned device_memory = 2;

struct Api {
  DriverLibrary library{{"libcuda.so.1"}, "install NVIDIA's driver to run models for cuda"};
  Status (*init)(unsigned) = library["cuInit"];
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
  Status (*allocate)(DeviceAddress*, std::size_t) = library["cuMemAlloc_v2"];
  Status (*free)(DeviceAddress) = library["cuMemFree_v2"];
  Status (*upload)(DeviceAddress, const void*, std::size_t) = library["cuMemcpyHtoD_v2"];
  Status (*download)(void*, DeviceAddress, std::size_t) = library["cuMemcpyDtoH_v2"];
  Status (*copy)(DeviceAddress, DeviceAddress, std::size_t) = library["cuMemcpyDtoD_v2"];
  Status (*pointer_attribute)(void*, int, DeviceAddress) = library["cuPointerGetAttribute"];
  Status (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   Handle, void**, void**) = library["cuLaunchKernel"];
  Status (*synchronize)(Handle) = library["cuStreamSynchronize"];

  std::string explain(Status status) const {
    const char* text = nullptr;
    error_text(status, &text);
    return "CUDA error " + std::to_string(status) + (text ? ": " + printable(text) : "");
  }
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const Api& cu, int ordinal) : cu_(cu), ordinal_(ordinal) {
    check(cu_.get(&id_, ordinal), "open");
    check(cu_.retain(&context_, id_), "create a context");
    for (int axis = 0; axis < 3; ++axis) max_grid_[axis] = ask(MaxGridX + axis);
  }

  ~CudaDevice() override {
    if (module_ != nullptr) within(cu_.unload, module_);
    cu_.release(id_);
  }

  std::string name() const override {
    std::array<char, 256> text{};
    cu_.name(text.data(), text.size() - 1, id_);
    return text.data();
  }

  void load(const DeviceCode& code, std::span<const std::string_view> images) override {
    if (code.launches.empty()) return;
    for (const LaunchInfo& launch : code.launches) {
      check_limit(*this, launch, "threads in a block", launch.threads, ask(MaxThreads));
      check_limit(*this, launch, "bytes of shared memory", launch.shared_bytes,
                  ask(MaxSharedBytes));
    }
    load_module(images);
    for (const LaunchInfo& launch : code.launches) {
      Handle function = nullptr;
      check(within(cu_.function, &function, module_, launch.name.c_str()), "find a kernel");
      const std::int64_t bytes =
          has_dynamic_shared_memory(launch.shared_bytes) ? launch.shared_bytes : 0;
      if (bytes > 0) {
        check(within(cu_.set_attribute, function, function_dynamic_shared_bytes, bytes),
              "allow a kernel its shared memory");
      }
      kernels_.push_back({function, launch.threads, bytes});
    }
  }

  DeviceAddress allocate(std::int64_t bytes) override {
    DeviceAddress address = 0;
    check(within(cu_.allocate, &address, bytes), "allocate " + std::to_string(bytes) + " bytes");
    return address;
  }

  void release(DeviceAddress address) noexcept override { within(cu_.free, address); }

  bool holds(const void* pointer) override {
    const auto address = reinterpret_cast<DeviceAddress>(pointer);
    unsigned type = 0;
    if (within(cu_.pointer_attribute, &type, pointer_memory_type, address) != 0) return false;
    if (type != device_memory) return false;
    int ordinal = ordinal_;
    within(cu_.pointer_attribute, &ordinal, pointer_device_ordinal, address);
    if (ordinal == ordinal_) return true;
    throw InvalidInput("a tensor is on CUDA device " + std::to_string(ordinal) +
                       ", but the model runs on device " + std::to_string(ordinal_) +
                       "; set TILEWRIGHT_DEVICE");
  }

  void upload(DeviceAddress to, const void* from, std::int64_t bytes) override {
    check(within(cu_.upload, to, from, bytes), "write its memory");
  }

  void download(void* to, DeviceAddress from, std::int64_t bytes) override {
    check(within(cu_.download, to, from, bytes), "read its memory");
  }

  void copy(DeviceAddress to, DeviceAddress from, std::int64_t bytes) override {
    check(within(cu_.copy, to, from, bytes), "copy its memory");
  }

  Grid max_grid() const override { return max_grid_; }

  void launch(std::size_t index, const Grid& grid, std::span<const DeviceAddress> tensors,
              std::span<const std::int64_t> scalars) override {
    std::vector<void*> arguments;
    for (const DeviceAddress& tensor : tensors) {
      arguments.push_back(const_cast<DeviceAddress*>(&tensor));
    }
    for (const std::int64_t& scalar : scalars) {
      arguments.push_back(const_cast<std::int64_t*>(&scalar));
    }
    const auto [function, threads, bytes] = kernels_[index];
    check(within(cu_.launch, function, grid[0], grid[1], grid[2], threads, 1, 1, bytes, nullptr,
                 arguments.data(), nullptr),
          "launch a kernel");
  }

  void finish() override { check(within(cu_.synchronize, nullptr), "run the kernels"); }

 private:
  /// Makes one call in our context, and leaves the thread's own as it was.
  template <class... Parameters>
  Status within(Status (*function)(Parameters...),
                std::type_identity_t<Parameters>... arguments) const noexcept {
    if (const Status status = cu_.push(context_); status != 0) return status;
    const Status status = function(arguments...);
    Handle ours = nullptr;
    cu_.pop(&ours);
    return status;
  }

  int ask(int attribute) const {
    int value = 0;
    cu_.attribute(&value, attribute, id_);
    return value;
  }

  void check(Status status, std::string_view action) const {
    if (status == 0) return;
    const std::string tail = " to " + std::string(action) + " (" + cu_.explain(status) + ")";
    if (status == out_of_memory)
      throw InvalidInput(quote(name()) + " has too little memory" + tail);
    throw Error(quote(name()) + " failed" + tail);
  }

  /// The cubin suits only its own architecture, and the PTX only a driver that is new enough.
  void load_module(std::span<const std::string_view> images) {
    Status status = 0;
    for (const std::string_view image : images) {
      Handle module = nullptr;
      status = within(cu_.load, &module, std::string(image).c_str());
      if (status == out_of_memory) check(status, "load the kernels");
      if (status != 0) continue;
      module_ = module;
      return;
    }
    throw Unsupported(quote(name()) + " cannot load the model's kernels (" + cu_.explain(status) +
                      "); compile for \"cuda -arch=sm_" + std::to_string(ask(Major)) +
                      std::to_string(ask(Minor)) + "\", or update the driver");
  }

  const Api& cu_;
  int ordinal_;
  int id_ = 0;
  Handle context_ = nullptr;
  Handle module_ = nullptr;
  Grid max_grid_{};
  struct Kernel {
    Handle function;
    std::int64_t threads, dynamic_shared_bytes;
  };
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Device> open_cuda() {
  static const Api cu;
  int count = 0;
  Status status = cu.init(0);
  if (status == 0) status = cu.count(&count);
  if (status != 0 && status != no_device) {
    throw Unsupported("NVIDIA's driver does not start (" + cu.explain(status) + ")");
  }
  return std::make_unique<CudaDevice>(cu, static_cast<int>(choose_device("CUDA", count)));
}

}  // namespace tw::runtime
