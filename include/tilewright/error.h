#pragma once

#include <stdexcept>

namespace tw {

/// The base of everything that Tilewright throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A model, a library or a tensor expression is malformed.
class InvalidModel : public Error {
 public:
  using Error::Error;
};

/// A model is valid, but Tilewright cannot compile or run it here.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// A tensor or an option does not suit the model.
class InvalidInput : public Error {
 public:
  using Error::Error;
};

/// A schedule step was refused. The schedule is as it was before the step.
class ScheduleError : public Error {
 public:
  using Error::Error;
};

}  // namespace tw
