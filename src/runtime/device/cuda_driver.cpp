#include "runtime/device/cuda_driver.h"

#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime::cuda {

std::string Api::explain(Status status) const {
  const char* text = nullptr;
  error_text(status, &text);
  return "CUDA error " + std::to_string(status) + (text ? ": " + printable(text) : "");
}

const Api& api() {
  static const Api loaded;
  return loaded;
}

int driver_version() {
  int version = 0;
  api().version(&version);
  return version;
}

Card::Card() {
  constexpr Status no_device = 100;
  check_not_forked();
  int count = 0;
  Status status = cu.init(0);
  if (status == 0) status = cu.count(&count);
  if (status != 0 && status != no_device) {
    throw Unsupported("NVIDIA's driver does not start (" + cu.explain(status) + ")");
  }
  ordinal = static_cast<int>(choose_device("CUDA", count));
  check(cu.get(&id, ordinal), "open");
}

std::string Card::name() const {
  std::array<char, 256> text{};
  cu.name(text.data(), text.size() - 1, id);
  return text.data();
}

int Card::ask(int attribute) const {
  int value = 0;
  cu.attribute(&value, attribute, id);
  return value;
}

void Card::check(Status status, std::string_view action) const {
  if (status == 0) return;
  const std::string tail = " to " + std::string(action) + " (" + cu.explain(status) + ")";
  if (status == out_of_memory) throw InvalidInput(quote(name()) + " has too little memory" + tail);
  throw Error(quote(name()) + " failed" + tail);
}

Current::~Current() {
  Handle ours = nullptr;
  if (is_pushed_) cu_.pop(&ours);
}

}  // namespace tw::runtime::cuda
