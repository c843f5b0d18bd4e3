// A CUDA device: its kernels and its memory. Work goes through cuda_queue.cpp.
#include <charconv>

#include "runtime/device/cuda_driver.h"
#include "runtime/device/cuda_limits.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace cuda {
namespace {

constexpr int function_dynamic_shared_bytes = 8;
constexpr int pointer_memory_type = 2;
constexpr int pointer_device_ordinal = 9;

/// The word after `label` in the heading of some PTX.
std::string word_after(std::string_view label, std::string_view ptx) {
  const std::size_t start = ptx.find(label);
  if (start == std::string_view::npos) return "?";
  ptx.remove_prefix(start + label.size());
  return printable(ptx.substr(0, ptx.find_first_of(", \n")));
}

class CudaDevice final : public Device {
 public:
  CudaDevice() {
    context_.check(cu_.retain(&context_.handle, context_.id), "create a context");
    for (int axis = 0; axis < 3; ++axis) max_grid_[axis] = context_.ask(MaxGridX + axis);
  }

  ~CudaDevice() override {
    if (const Current current(context_); module_ != nullptr) cu_.unload(module_);
    if (weights_ != 0) release(weights_);
    cu_.release(context_.id);
  }

  std::string name() const override { return context_.name(); }

  void load(const DeviceCode& code, std::span<const std::string_view> images) override {
    if (code.launches.empty()) return;
    const Current current(context_);
    load_module(images);
    for (const LaunchInfo& launch : code.launches) {
      check_limit(*this, launch, "threads in a block", launch.threads, context_.ask(MaxThreads));
      check_limit(*this, launch, "bytes of shared memory", launch.shared_bytes,
                  context_.ask(MaxSharedBytes));
      KernelParameters& kernel = context_.kernels.emplace_back();
      kernel.block = {static_cast<unsigned>(launch.threads), 1, 1};
      context_.check(cu_.function(&kernel.function, module_, launch.name.c_str()), "find a kernel");
      if (!has_dynamic_shared_memory(launch.shared_bytes)) continue;
      kernel.dynamic_shared_bytes = launch.shared_bytes;
      context_.check(cu_.set_attribute(kernel.function, function_dynamic_shared_bytes,
                                       static_cast<int>(launch.shared_bytes)),
                     "allow a kernel its shared memory");
    }
  }

  DeviceAddress store_weights(std::string_view weights) override {
    weights_ = allocate(std::max<std::int64_t>(std::ssize(weights), 1));
    if (!weights.empty()) open_queue()->upload(weights_, weights.data(), std::ssize(weights));
    return weights_;
  }

  DeviceAddress allocate(std::int64_t bytes) override {
    const Current current(context_);
    DeviceAddress address = 0;
    context_.check(cu_.allocate(&address, bytes), "allocate " + std::to_string(bytes) + " bytes");
    return address;
  }

  void release(DeviceAddress address) noexcept override {
    const Current current(context_);
    cu_.free(address);
  }

  bool holds(const void* pointer) override {
    const Current current(context_);
    const auto address = reinterpret_cast<DeviceAddress>(pointer);
    unsigned type = 0;
    if (cu_.pointer_attribute(&type, pointer_memory_type, address) != 0) return false;
    if (type != device_memory) return false;
    int ordinal = context_.ordinal;
    cu_.pointer_attribute(&ordinal, pointer_device_ordinal, address);
    if (ordinal == context_.ordinal) return true;
    throw InvalidInput("a tensor is on CUDA device " + std::to_string(ordinal) +
                       ", but the model runs on device " + std::to_string(context_.ordinal) +
                       "; set TILEWRIGHT_DEVICE");
  }

  Grid max_grid() const override { return max_grid_; }

  std::shared_ptr<Queue> open_queue() override { return cuda::open_queue(context_); }

 private:
  /// The cubin suits only its own architecture, and the PTX only a driver that is new enough.
  void load_module(std::span<const std::string_view> images) {
    Status status = 0;
    for (const std::string_view image : images) {
      Handle module = nullptr;
      status = cu_.load(&module, std::string(image).c_str());
      if (status == out_of_memory) context_.check(status, "load the kernels");
      if (status != 0) continue;
      module_ = module;
      return;
    }
    throw Unsupported(quote(name()) + " cannot load the model's kernels (" + cu_.explain(status) +
                      "): " + mismatch(images.back()));
  }

  /// A cubin needs only a driver of its own major version.
  std::string mismatch(std::string_view ptx) const {
    const std::string release = word_after("release ", ptx);
    int major = 0;
    std::from_chars(release.data(), release.data() + release.size(), major);
    const int driver = driver_version();
    const std::string arch = "sm_" + std::to_string(context_.arch());
    return "CUDA " + release + " compiled them for " + word_after(".target ", ptx) +
           ", and this is an " + arch + " with a driver for CUDA " + std::to_string(driver / 1000) +
           "." + std::to_string(driver % 1000 / 10) + "; " +
           (major > driver / 1000 ? "update the driver, or use an NVRTC that is no newer and "
                                  : "") +
           "compile for \"cuda -arch=" + arch + "\"";
  }

  Context context_;
  const Api& cu_ = context_.cu;
  Handle module_ = nullptr;
  DeviceAddress weights_ = 0;
  Grid max_grid_{};
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Device> open_cuda() { return std::make_unique<cuda::CudaDevice>(); }

}  // namespace tw::runtime
