// OpenCL 1.2. It has no pointers, so an address holds a buffer's number above an offset, and a
// kernel takes each tensor as those two. All sessions share one queue.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/device/driver_library.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::runtime {
namespace {

constexpr int offset_bits = 40;
constexpr std::int64_t max_buffer_bytes = (std::int64_t{1} << offset_bits) - 1;

/// The number 1 stands for all the weights, which may lie in several buffers.
constexpr DeviceAddress weights_address = DeviceAddress{1} << offset_bits;
constexpr int first_buffer = 2;

struct Api {
  DriverLibrary library{{"libOpenCL.so.1", "libOpenCL.so"},
                        "install an OpenCL loader and driver, such as pocl-opencl-icd"};
  decltype(&clGetPlatformIDs) platforms = library["clGetPlatformIDs"];
  decltype(&clGetDeviceIDs) devices = library["clGetDeviceIDs"];
  decltype(&clGetDeviceInfo) device_info = library["clGetDeviceInfo"];
  decltype(&clCreateContext) create_context = library["clCreateContext"];
  decltype(&clReleaseContext) release_context = library["clReleaseContext"];
  decltype(&clCreateCommandQueue) create_queue = library["clCreateCommandQueue"];
  decltype(&clReleaseCommandQueue) release_queue = library["clReleaseCommandQueue"];
  decltype(&clCreateProgramWithSource) create_program = library["clCreateProgramWithSource"];
  decltype(&clBuildProgram) build_program = library["clBuildProgram"];
  decltype(&clGetProgramBuildInfo) build_info = library["clGetProgramBuildInfo"];
  decltype(&clReleaseProgram) release_program = library["clReleaseProgram"];
  decltype(&clCreateKernel) create_kernel = library["clCreateKernel"];
  decltype(&clGetKernelWorkGroupInfo) kernel_info = library["clGetKernelWorkGroupInfo"];
  decltype(&clSetKernelArg) set_argument = library["clSetKernelArg"];
  decltype(&clReleaseKernel) release_kernel = library["clReleaseKernel"];
  decltype(&clCreateBuffer) create_buffer = library["clCreateBuffer"];
  decltype(&clReleaseMemObject) release_buffer = library["clReleaseMemObject"];
  decltype(&clEnqueueWriteBuffer) write = library["clEnqueueWriteBuffer"];
  decltype(&clEnqueueReadBuffer) read = library["clEnqueueReadBuffer"];
  decltype(&clEnqueueCopyBuffer) copy = library["clEnqueueCopyBuffer"];
  decltype(&clEnqueueNDRangeKernel) launch = library["clEnqueueNDRangeKernel"];
  decltype(&clFinish) finish = library["clFinish"];
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

template <class Value>
Value ask(const Api& cl, cl_device_id device, cl_device_info what) {
  Value value{};
  cl.device_info(device, what, sizeof value, &value, nullptr);
  return value;
}

/// Those of every platform, with GPUs first.
std::vector<cl_device_id> list_devices(const Api& cl) {
  static std::mutex mutex;  // Some drivers start up here, and not safely from two threads.
  const std::scoped_lock lock(mutex);
  cl_uint count = 0;
  if (cl.platforms(0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<cl_platform_id> platforms(count);
  cl.platforms(count, platforms.data(), nullptr);
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    if (cl.devices(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    devices.resize(devices.size() + count);
    cl.devices(platform, CL_DEVICE_TYPE_ALL, count, devices.data() + devices.size() - count,
               nullptr);
  }
  std::ranges::stable_partition(devices, [&](cl_device_id device) {
    return (ask<cl_device_type>(cl, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
  });
  return devices;
}

class OpenClDevice final : public Device, public Queue {
 public:
  OpenClDevice(const Api& cl, cl_device_id id) : cl_(cl), id_(id) {
    cl_int status = CL_SUCCESS;
    context_.reset(cl_.create_context(nullptr, 1, &id_, nullptr, nullptr, &status));
    check(status, "create a context");
    queue_.reset(cl_.create_queue(context_.get(), id_, 0, &status));
    check(status, "create a queue");
  }

  std::string name() const override {
    return ask<std::array<char, 1024>>(cl_, id_, CL_DEVICE_NAME).data();
  }

  void load(const DeviceCode& code, std::span<const std::string_view> images) override {
    if (images.size() > 1) weight_starts_ = images[1];
    if (code.launches.empty()) return;
    if (code.uses_doubles && ask<cl_device_fp_config>(cl_, id_, CL_DEVICE_DOUBLE_FP_CONFIG) == 0) {
      throw Unsupported("the model computes in float64, which " + quote(name()) + " lacks");
    }
    for (const LaunchInfo& launch : code.launches) check_limits(launch);
    build(images[0]);
    for (const LaunchInfo& launch : code.launches) {
      cl_int status = CL_SUCCESS;
      Owned<cl_kernel> kernel(cl_.create_kernel(program_.get(), launch.name.c_str(), &status),
                              cl_.release_kernel);
      check(status, "create a kernel");
      kernels_.push_back({std::move(kernel), launch});
    }
  }

  /// They are cut between tensors, into as few buffers as the device allows.
  DeviceAddress store_weights(std::string_view weights) override {
    const std::int64_t most = largest_buffer();
    std::int64_t begin = 0;
    std::int64_t end = 0;
    const auto store = [&] {
      const DeviceAddress address = allocate(std::max<std::int64_t>(end - begin, 1));
      if (end > begin) upload(address, &weights[begin], end - begin);
      weight_pieces_.push_back({std::exchange(begin, end), address});
    };
    const auto extend = [&](std::int64_t next) {
      if (next < end || next > std::ssize(weights))
        throw InvalidModel("the library's table of them is damaged");
      if (next - begin > most && end > begin) store();
      end = next;
    };
    for (std::int64_t start = 0; weight_starts_.size() >= sizeof start;) {
      std::memcpy(&start, weight_starts_.data(), sizeof start);
      weight_starts_.remove_prefix(sizeof start);
      extend(start);
    }
    extend(std::ssize(weights));
    store();
    return weights_address;
  }

  DeviceAddress allocate(std::int64_t bytes) override {
    if (const std::int64_t most = largest_buffer(); bytes > most) {
      throw InvalidInput(quote(name()) + " has too little memory: it allows buffers of " +
                         std::to_string(most) + " bytes, and not " + std::to_string(bytes));
    }
    cl_int status = CL_SUCCESS;
    Owned<cl_mem> buffer(
        cl_.create_buffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status),
        cl_.release_buffer);
    check(status, "allocate a buffer");
    const std::scoped_lock lock(mutex_);
    auto place = std::ranges::find_if(buffers_, [](const auto& other) { return !other; });
    if (place == buffers_.end()) place = buffers_.emplace(place, nullptr, nullptr);
    *place = std::move(buffer);
    return static_cast<DeviceAddress>(place - buffers_.begin() + first_buffer) << offset_bits;
  }

  void release(DeviceAddress address) noexcept override {
    const std::scoped_lock lock(mutex_);
    buffers_[(address >> offset_bits) - first_buffer].reset();
  }

  bool holds(const void* /*pointer*/) override { return false; }

  std::shared_ptr<Queue> open_queue() override { return {std::shared_ptr<void>(), this}; }

  void upload(DeviceAddress to, const void* from, std::int64_t bytes) override {
    const Place place = find(to);
    check(cl_.write(queue_.get(), place.buffer, CL_TRUE, place.offset, bytes, from, 0, nullptr,
                    nullptr),
          "write a buffer");
  }

  void download(void* to, DeviceAddress from, std::int64_t bytes) override {
    const Place place = find(from);
    check(
        cl_.read(queue_.get(), place.buffer, CL_TRUE, place.offset, bytes, to, 0, nullptr, nullptr),
        "read a buffer");
  }

  void copy(DeviceAddress to, DeviceAddress from, std::int64_t bytes) override {
    const Place source = find(from);
    const Place target = find(to);
    check(cl_.copy(queue_.get(), source.buffer, target.buffer, source.offset, target.offset, bytes,
                   0, nullptr, nullptr),
          "copy a buffer");
  }

  Grid max_grid() const override {
    constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
    return {most, most, most};
  }

  void launch(std::size_t index, const Grid& grid, std::span<const DeviceAddress> tensors,
              std::span<const std::int64_t> scalars) override {
    const auto& [kernel, info] = kernels_[index];
    const std::scoped_lock lock(launch_mutex_);  // A kernel's arguments are shared state.
    cl_uint position = 0;
    const auto pass = [&, handle = kernel.get()]<class Value>(const Value& value) {
      check(cl_.set_argument(handle, position++, sizeof(Value), static_cast<const void*>(&value)),
            "set an argument");
    };
    for (const DeviceAddress address : tensors) {
      const Place place = find(address);
      pass(place.buffer);
      pass(place.offset);
    }
    for (const std::int64_t scalar : scalars) pass(scalar);
    const std::array<std::size_t, 3> local{static_cast<std::size_t>(info.threads), 1, 1};
    std::array<std::size_t, 3> global{};
    for (int axis = 0; axis < 3; ++axis) global[axis] = grid[axis] * local[axis];
    const cl_int status = cl_.launch(queue_.get(), kernel.get(), 3, nullptr, global.data(),
                                     local.data(), 0, nullptr, nullptr);
    if (status == CL_SUCCESS) return;
    // Drivers understate this limit for kernels that fix their size, so it only explains a refusal.
    std::size_t threads = local[0];
    cl_.kernel_info(kernel.get(), id_, CL_KERNEL_WORK_GROUP_SIZE, sizeof threads, &threads,
                    nullptr);
    check_limit(*this, info, "threads in a block", info.threads, threads);
    check(status, "launch " + info.name);
  }

  void finish() override { check(cl_.finish(queue_.get()), "run the kernels"); }

 private:
  struct LoadedKernel {
    Owned<cl_kernel> handle;
    LaunchInfo info;
  };

  struct Place {
    cl_mem buffer;
    cl_long offset;
  };

  struct WeightPiece {
    std::int64_t start;
    DeviceAddress address;
  };

  std::int64_t largest_buffer() const {
    return static_cast<std::int64_t>(std::min<cl_ulong>(
        ask<cl_ulong>(cl_, id_, CL_DEVICE_MAX_MEM_ALLOC_SIZE), max_buffer_bytes));
  }

  void check(cl_int status, std::string_view action) const {
    if (status == CL_SUCCESS) return;
    const std::string tail =
        " to " + std::string(action) + " (OpenCL error " + std::to_string(status) + ")";
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY) {
      throw InvalidInput(quote(name()) + " has too little memory" + tail);
    }
    throw Error(quote(name()) + " failed" + tail);
  }

  void check_limits(const LaunchInfo& launch) const {
    const auto along_axes =
        ask<std::array<std::size_t, 16>>(cl_, id_, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    check_limit(*this, launch, "threads in a block", launch.threads,
                std::min(along_axes[0], ask<std::size_t>(cl_, id_, CL_DEVICE_MAX_WORK_GROUP_SIZE)));
    check_limit(*this, launch, "bytes of shared memory", launch.shared_bytes,
                ask<cl_ulong>(cl_, id_, CL_DEVICE_LOCAL_MEM_SIZE));
    const std::int64_t tensors = launch.tensors + (launch.faults.empty() ? 0 : 1);
    check_limit(*this, launch, "bytes of arguments", 8 * (2 * tensors + launch.scalars),
                ask<std::size_t>(cl_, id_, CL_DEVICE_MAX_PARAMETER_SIZE));
  }

  void build(std::string_view source) {
    const char* text = source.data();
    const std::size_t length = source.size();
    cl_int status = CL_SUCCESS;
    program_.reset(cl_.create_program(context_.get(), 1, &text, &length, &status));
    check(status, "create a program");
    const bool can_round = (ask<cl_device_fp_config>(cl_, id_, CL_DEVICE_SINGLE_FP_CONFIG) &
                            CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    status = cl_.build_program(program_.get(), 1, &id_,
                               can_round ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w",
                               nullptr, nullptr);
    if (status != CL_BUILD_PROGRAM_FAILURE) return check(status, "build the kernels");
    std::size_t size = 0;
    cl_.build_info(program_.get(), id_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    std::string log(size, '\0');
    cl_.build_info(program_.get(), id_, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
    throw Error(quote(name()) + " failed to build the kernels:\n" + log.substr(0, log.find('\0')));
  }

  static cl_long offset_of(DeviceAddress address) { return address & max_buffer_bytes; }

  Place find(DeviceAddress address) {
    if (address - offset_of(address) == weights_address) {
      const WeightPiece& piece = *std::prev(
          std::ranges::upper_bound(weight_pieces_, offset_of(address), {}, &WeightPiece::start));
      address = piece.address + offset_of(address) - piece.start;
    }
    const std::scoped_lock lock(mutex_);
    const std::size_t index = (address >> offset_bits) - first_buffer;
    ensure(index < buffers_.size() && buffers_[index], "an address lies in no buffer");
    return {buffers_[index].get(), offset_of(address)};
  }

  const Api& cl_;
  cl_device_id id_;
  Owned<cl_context> context_{nullptr, cl_.release_context};
  Owned<cl_command_queue> queue_{nullptr, cl_.release_queue};
  Owned<cl_program> program_{nullptr, cl_.release_program};
  std::vector<LoadedKernel> kernels_;
  std::vector<Owned<cl_mem>> buffers_;
  std::string_view weight_starts_;  ///< From `load` until they are stored.
  std::vector<WeightPiece> weight_pieces_;
  std::mutex mutex_, launch_mutex_;
};

}  // namespace

std::unique_ptr<Device> open_opencl() {
  static const Api cl;
  const std::vector<cl_device_id> devices = list_devices(cl);
  return std::make_unique<OpenClDevice>(cl, devices[choose_device("OpenCL", devices.size())]);
}

}  // namespace tw::runtime
