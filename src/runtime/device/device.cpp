#include "runtime/device/device.h"

#include <unistd.h>

#include <cstdlib>

#include "support/parse_number.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {

void check_not_forked() {
  static const pid_t first_user = getpid();
  if (getpid() == first_user) return;
  throw Unsupported("a GPU cannot be used after fork() if the parent has used one; spawn instead");
}

std::unique_ptr<Device> open_device(std::string_view kind) {
  check_not_forked();
  if (kind == "opencl") return open_opencl();
  if (kind == "cuda") return open_cuda();
  throw Unsupported("this runtime knows no device of the kind " + quote(kind));
}

std::size_t choose_device(std::string_view kind, std::size_t count) {
  if (count == 0) throw Unsupported("there is no " + std::string(kind) + " device");
  const char* setting = std::getenv("TILEWRIGHT_DEVICE");
  const std::string_view text = setting == nullptr || *setting == '\0' ? "0" : setting;
  const std::size_t index = parse_number<std::size_t>(text).value_or(count);
  if (index < count) return index;
  throw Unsupported("TILEWRIGHT_DEVICE is " + quote(text) + ", but the " + std::string(kind) +
                    " devices are numbered 0 to " + std::to_string(count - 1));
}

void check_limit(const Device& device, const LaunchInfo& launch, std::string_view what,
                 std::int64_t needed, std::int64_t limit) {
  if (needed <= limit) return;
  throw Unsupported("the kernel " + quote(launch.name) + " needs " + std::to_string(needed) + " " +
                    std::string(what) + ", but " + quote(device.name()) + " allows " +
                    std::to_string(limit));
}

}  // namespace tw::runtime
