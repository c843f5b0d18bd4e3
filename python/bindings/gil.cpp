// A program may end while a daemon thread is anywhere in Tilewright. Three things make that safe:
// 1. Python ends such a thread when it next takes the GIL, by unwinding its stack. The thread is
//    stopped for good at the first frame of this module instead, as Python 3.14 itself stops it.
// 2. Threads that Python does not know stop joining the interpreter before it is torn down.
// 3. Static destructors, LLVM's and drivers' among them, wait until no other thread is `Busy`.
#include "gil.h"

#include <nanobind/nanobind.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "support/float_mode.h"

// The unwinder asks a personality routine what to do in each frame that has a destructor, a `catch`
// or a `noexcept`. python/CMakeLists.txt gives this one to every frame of the module, nanobind's
// included. Python code can take the GIL anywhere, as in `__index__`, so no `catch` would do.
using Personality = _Unwind_Reason_Code(int, _Unwind_Action, _Unwind_Exception_Class,
                                        _Unwind_Exception*, _Unwind_Context*);
Personality usual_personality asm("__real___gxx_personality_v0");
Personality halting_personality asm("__wrap___gxx_personality_v0");

_Unwind_Reason_Code halting_personality(int version, _Unwind_Action actions,
                                        _Unwind_Exception_Class kind, _Unwind_Exception* exception,
                                        _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) != 0) {
    while (true) pause();
  }
  return usual_personality(version, actions, kind, exception, context);
}

namespace tw::python {
namespace {

namespace nb = nanobind;

std::atomic<bool> is_exiting{false};
std::atomic<int> joining_threads{0};

/// Python runs signal handlers on no other.
bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

bool holds_gil(const PyThreadState* own) {
#if PY_VERSION_HEX >= 0x030D0000
  return PyThreadState_GetUnchecked() == own;
#else
  return _PyThreadState_UncheckedGet() == own;
#endif
}

void refuse_foreign_threads() {
  is_exiting = true;
  if (joining_threads == 0) return;
  PyThreadState* own = PyEval_SaveThread();
  while (joining_threads > 0) std::this_thread::yield();
  PyEval_RestoreThread(own);
}

}  // namespace

void call_without_gil(const std::function<void()>& action) {
  std::optional<nb::python_error> raised;
  const auto run_handlers = [&] {
    if (!is_main_thread()) return false;
    const HoldGil gil;
    if (PyErr_CheckSignals() != 0) raised.emplace();
    return raised.has_value();
  };
  try {
    const nb::gil_scoped_release released;
    const Busy busy;
    const DefaultFloatMode mode;
    const InterruptScope scope(run_handlers);
    action();
  } catch (const Interrupted&) {
    if (!raised) {
      PyErr_SetNone(PyExc_SystemExit);  // It ends a thread quietly.
      raised.emplace();
    }
  } catch (...) {
    if (!raised) throw;
  }
  if (raised) throw nb::python_error(*raised);
}

HoldGil::HoldGil() {
  if (PyThreadState* own = PyGILState_GetThisThreadState()) {
    if (holds_gil(own)) return;
    PyEval_RestoreThread(own);  // Unlike `PyGILState_Ensure`, it is safe after Python has ended.
    way_ = Way::Resumed;
    return;
  }
  ++joining_threads;
  way_ = is_exiting ? Way::Refused : Way::Joined;
  if (way_ == Way::Joined) PyGILState_Ensure();
  --joining_threads;
}

HoldGil::~HoldGil() {
  if (way_ == Way::Resumed) PyEval_SaveThread();
  if (way_ == Way::Joined) PyGILState_Release(PyGILState_UNLOCKED);
}

void HoldGil::require() const {
  if (!*this) throw Interrupted();
}

void prepare_for_exit() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(refuse_foreign_threads));
  pthread_atfork(nullptr, nullptr, [] { joining_threads = 0; });
  // What is registered last runs first, so this comes before every static destructor.
  Py_AtExit([] { std::atexit(halt_other_threads); });
}

}  // namespace tw::python
