#pragma once

#include <string>
#include <string_view>

#include "tilewright/error.h"

namespace tw {

/// Reports a fault of Tilewright itself, as opposed to a mistake of its user.
[[noreturn]] inline void internal_error(std::string_view what) {
  throw Error("internal error, please report it: " + std::string(what));
}

inline void ensure(bool invariant, std::string_view what) {
  if (!invariant) internal_error(what);
}

/// Runs `action`, and puts `context()` in front of the message of any error, keeping its class.
template <class Context, class Action>
decltype(auto) with_context(const Context& context, const Action& action) {
  try {
    return action();
  } catch (const InvalidModel& error) {
    throw InvalidModel(context() + ": " + error.what());
  } catch (const Unsupported& error) {
    throw Unsupported(context() + ": " + error.what());
  } catch (const InvalidInput& error) {
    throw InvalidInput(context() + ": " + error.what());
  } catch (const ScheduleError& error) {
    throw ScheduleError(context() + ": " + error.what());
  } catch (const Error& error) {
    throw Error(context() + ": " + error.what());
  }
}

}  // namespace tw
