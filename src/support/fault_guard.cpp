#include "support/fault_guard.h"

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <cstdint>

namespace tw {

/// The handler may walk the list at any time, so slots are used again but never freed.
struct FaultGuard::Slot {
  std::atomic<bool> is_taken{true};
  std::atomic<bool> has_faulted{false};
  std::atomic<std::byte*> start{nullptr};  ///< Null while it guards nothing.
  std::atomic<std::size_t> size{0};
  Slot* next = nullptr;
};

namespace {

using Slot = FaultGuard::Slot;

std::atomic<Slot*> slots{nullptr};
struct sigaction programs_action{};

bool replace_by_zeros(const void* address) {
  for (Slot* slot = slots; slot != nullptr; slot = slot->next) {
    std::byte* const start = slot->start;
    const std::size_t size = slot->size;
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
    if (start == nullptr || offset >= size || start != slot->start) continue;
    slot->has_faulted = true;
    return ::mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start;
  }
  return false;
}

void handle_bus_error(int number, siginfo_t* info, void* /*context*/) {
  const bool is_fault = info->si_code > 0;
  if (is_fault && replace_by_zeros(info->si_addr)) return;
  // The program's handler may hand the signal back to this one, which then takes the default.
  ::sigaction(number, &programs_action, nullptr);
  programs_action = {};
  if (!is_fault) std::raise(number);  // A fault happens again by itself.
}

void install_handler() {
  struct sigaction action{};
  action.sa_sigaction = handle_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  struct sigaction before{};
  ::sigaction(SIGBUS, &action, &before);
  if (before.sa_sigaction != handle_bus_error) programs_action = before;
}

Slot& take_slot() {
  for (Slot* slot = slots; slot != nullptr; slot = slot->next) {
    if (!slot->is_taken.exchange(true)) return *slot;
  }
  auto* slot = new Slot;
  slot->next = slots;
  while (!slots.compare_exchange_weak(slot->next, slot)) {
  }
  return *slot;
}

}  // namespace

FaultGuard::FaultGuard(const Array& mapping) : slot_(take_slot()) {
  slot_.has_faulted = false;
  slot_.size = mapping.bytes();
  slot_.start = mapping.data();
  install_handler();
}

FaultGuard::~FaultGuard() {
  slot_.start = nullptr;
  slot_.is_taken = false;
}

bool FaultGuard::has_faulted() const { return slot_.has_faulted; }

}  // namespace tw
