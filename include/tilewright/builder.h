#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tilewright/te.h"

namespace tw::te {

/// Writes the statements of a stage that no formula describes, such as a scan or a sort. An
/// expression reads memory when the statement that holds it runs; `let` keeps an earlier value.
class Builder {
 public:
  /// The statements run once for each index of `independent`, in any order or at the same time.
  /// No two of these runs may touch an element that either writes.
  explicit Builder(const Shape& independent);
  ~Builder();

  const Indices& axes() const;

  /// Declares a result, which the statements may read as well as write.
  Tensor output(Shape shape, DType dtype, std::string name = "output");

  /// Declares a result that starts as `tensor`, whose own elements stay the old ones. A run that is
  /// given the input as that output's array too updates it in place, unless the old ones are needed
  /// later. By default it is called as `tensor` with "_updated" added.
  Tensor update(const Tensor& tensor, std::string name = {});

  /// Memory that lasts to the end of the current block. Its contents start undefined.
  Tensor local(Shape shape, DType dtype, std::string name = "local");

  Expr let(Expr value);
  void store(const Tensor& tensor, Indices indices, Expr value);

  // Each of these opens a block, which `end` closes. `begin_else` follows the `end` of an if.
  Expr begin_for(Expr extent);
  /// Its iterations, like those of `independent`, may run at the same time. If a schedule binds the
  /// stage to a GPU's blocks and not to their threads, the threads share this loop.
  Expr begin_independent_for(Expr extent);
  void begin_while(Expr condition);
  void begin_if(Expr condition);
  void begin_else();
  void end();

  // The same, with the block as a function.
  void loop(Expr extent, const std::function<void(Expr)>& body);
  void loop_while(Expr condition, const std::function<void()>& body);
  void when(Expr condition, const std::function<void()>& then,
            const std::function<void()>& otherwise = {});

  /// The results, in the order of their declaration, for other stages to read.
  std::vector<Tensor> finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tw::te
