// Addresses and late sizes live in tables, so the function nests no deeper than the inner graphs
// do.
#include "driver/entry.h"

#include <algorithm>

#include "ir/walk.h"
#include "lower/share_memory.h"
#include "runtime/abi.h"
#include "strategy/estimate.h"
#include "support/text.h"

namespace tw {
namespace {

constexpr DType address_type = DType::UInt64;

Expr service(const std::string& name, Exprs operands = {}) {
  return call(address_type, "context." + name, std::move(operands));
}

/// The size of a tensor, or -1 if it is too large for the arithmetic to be trusted.
Expr checked_bytes(const TensorType& type) {
  const Expr bytes = product(type.shape) * size_of(type.dtype);
  if (as_integer(bytes)) return bytes;
  Expr elements = constant(DType::Float64, 1.0);
  for (const Expr& size : type.shape) elements = elements * cast(DType::Float64, size);
  return select(elements <= static_cast<double>(max_size), bytes, -1);
}

Expr bytes_of(const Port& port) { return product(port.type.shape) * size_of(port.type.dtype); }

class EntryWriter {
 public:
  EntryWriter(const Program& program, const MemoryPlan& memory,
              const std::map<const Action*, Callee>& callees, const std::vector<GivenSize>& sizes,
              const std::vector<std::string>& outputs)
      : program_(program),
        memory_(memory),
        callees_(callees),
        inputs_(make_tensor("inputs", address_type, {program.body.inputs.size()})),
        given_(make_tensor("symbols", DType::Int64, {sizes.size()})),
        slots_(make_tensor("slots", address_type, {memory.slots + 1})),
        outputs_(make_tensor("outputs", address_type, {program.body.outputs.size()})),
        reserved_(program.buffers.size()) {
    take_sizes(sizes);
    for (const Action& action : program.body.actions) {
      if (!action.node.op || !action.node.is("rank")) continue;
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i] == action.node.attrs.text("output"))
          ranks_[i] = action.node.attrs.exprs("rank")[0];
      }
    }
    for (const auto& [symbol, formula] : program.derived_sizes) {
      values_[symbol] = substitute(formula, values_);
    }
  }

  Function write() {
    draws_ = remember(0);
    reserve_known_sizes();
    write_actions(program_.body);
    for (std::int64_t i = 0; i < std::ssize(program_.body.outputs); ++i) {
      const Port& port = program_.body.outputs[i];
      const Home& home = memory_.homes[port.buffer];
      if (home.kind == Home::Kind::Output && home.index == i) continue;
      ask_for_output(i);
      emit(if_then(outputs_(i) == 0, return_status(1)));
      copy(outputs_(i), port);
    }
    Stmt body = substitute(block(statements_), values_);
    for (const Tensor& table :
         {resized(sizes_, cells_), resized(list_, longest_list_), slots_, outputs_}) {
      body = allocate(table, body);
    }
    return {abi::entry_symbol, {inputs_, given_}, {}, body};
  }

 private:
  /// The same table, now that its length is known.
  static Tensor resized(const Tensor& table, std::int64_t length) {
    TensorNode node = *table.operator->();
    node.shape = to_shape(Ints{length});
    return Tensor(std::make_shared<const TensorNode>(std::move(node)));
  }

  void emit(Stmt stmt) { statements_.push_back(std::move(stmt)); }

  Stmt nested(const std::function<void()>& write) {
    std::vector<Stmt> outer = std::exchange(statements_, {});
    write();
    return block(std::exchange(statements_, std::move(outer)));
  }

  void bind(const Expr& symbol, const Expr& value) {
    held_.clear();
    if (!values_.contains(symbol)) values_[symbol] = sizes_(cells_++);
    emit(store(sizes_, values_.at(symbol)->args, value));
  }

  /// A new symbol that keeps what `value` is now.
  Expr remember(const Expr& value) {
    const Expr symbol = variable("value");
    bind(symbol, cast(DType::Int64, value));
    return symbol;
  }

  void take_sizes(const std::vector<GivenSize>& sizes) {
    ExprMap<std::size_t> first;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const auto& [symbol, input, axis] = sizes[i];
      const std::size_t earlier = first.try_emplace(symbol, i).first->second;
      values_[symbol] = given_(earlier);
      if (earlier == i) continue;
      fail_if(given_(earlier) != given_(i),
              "the size " + quote(symbol->name) + " is \x01 in input " +
                  quote(sizes[earlier].input) + ", but \x01 on axis " + std::to_string(axis) +
                  " of input " + quote(input),
              {given_(earlier), given_(i)});
    }
  }

  Expr list(const Exprs& values) {
    for (std::size_t i = 0; i < values.size(); ++i)
      emit(store(list_, {i}, cast(DType::Int64, values[i])));
    longest_list_ = std::max<std::int64_t>(longest_list_, std::ssize(values));
    return address_of(list_, {0});
  }

  void fail_if(const Expr& condition, const Action& action, const std::string& message,
               const Exprs& values = {}) {
    fail_if(condition, describe_nodes(action.node.sources) + ": " + message, values);
  }

  void fail_if(const Expr& condition, const std::string& message, const Exprs& values) {
    emit(if_then(condition, nested([&] {
                   emit(evaluate(service("fail", {text(message), list(values), values.size()})));
                   emit(return_status(1));
                 })));
  }

  Expr address(const Port& port) const {
    const Home& home = memory_.homes[port.buffer];
    Expr base = slots_(home.index);
    if (home.kind == Home::Kind::Input) base = inputs_(home.index);
    if (home.kind == Home::Kind::Output) base = outputs_(home.index);
    if (home.kind == Home::Kind::Weights) {
      base = call(address_type, memory_.on_device ? "context.device_weights" : "weights", {}) +
             home.index;
    }
    return base + cast(address_type, port.offset * size_of(port.type.dtype));
  }

  void copy(const Expr& destination, const Port& source) {
    if (is_constant(bytes_of(source), 0)) return;
    const Exprs operands{destination, address(source), bytes_of(source)};
    if (memory_.on_device) return ask_device("device_copy", operands);
    emit(evaluate(call(DType::Int32, "copy", operands)));
  }

  void ask_device(const std::string& name, const Exprs& operands) {
    emit(if_then(service(name, operands) == 0, return_status(1)));
  }

  void ask_for_output(std::int64_t index) {
    Shape shape = program_.body.outputs[index].type.shape;
    for (std::int64_t axis = 0; axis < std::ssize(shape) && ranks_.contains(index); ++axis)
      shape[axis] = select(axis < std::ssize(shape) - ranks_.at(index), -1, shape[axis]);
    emit(store(outputs_, {index}, service("output", {index, list(shape)})));
  }

  void reserve_slot(const Action& action, std::int64_t slot, const TensorType& type,
                    const Expr& keep = 0) {
    const Expr bytes = product(type.shape) * size_of(type.dtype);
    const auto suffices = [&](const Expr& held) {
      return same(held, bytes) || (as_integer(bytes) && as_integer(held) >= as_integer(bytes));
    };
    if (is_constant(keep, 0) && std::ranges::any_of(held_[slot], suffices)) return;
    held_[slot].push_back(bytes);
    emit(store(slots_, {slot}, service("reserve", {slot, checked_bytes(type), keep})));
    const std::string sizes = join(std::vector<std::string>(type.shape.size(), "\x01"));
    fail_if(slots_(slot) == 0, action,
            "cannot allocate " + std::string(dtype_name(type.dtype)) + "[" + sizes + "]" +
                (memory_.on_device ? " in the device's memory" : ""),
            type.shape);
  }

  void reserve(const Action& action, BufferId buffer) {
    const Home& home = memory_.homes[buffer];
    if (home.kind == Home::Kind::Slot)
      reserve_slot(action, home.index, program_.buffers[buffer].type);
    if (home.kind != Home::Kind::Output) return;
    const TensorType& type = program_.body.outputs[home.index].type;
    if (!as_integers(type.shape))
      fail_if(checked_bytes(type) < 0, action, "cannot allocate the output, which is too large");
    ask_for_output(home.index);
    fail_if(outputs_(home.index) == 0, action, "\x02");
  }

  /// Several kernels may each write a part of one buffer.
  void reserve_outputs(const Action& action) {
    for (const Port& port : action.outputs) {
      if (!reserved_[port.buffer]) reserve(action, port.buffer);
      reserved_[port.buffer] = true;
    }
  }

  /// The largest come first, so that a first run grows no slot in steps.
  void reserve_known_sizes() {
    std::multimap<std::int64_t, std::function<void()>, std::greater<>> needs;
    const auto note = [&](const Action& action, std::int64_t slot, const TensorType& type) {
      const Expr bytes = product(type.shape) * size_of(type.dtype);
      if (!is_constant(bytes, 0) && free_names(evaluate(bytes)).variables.empty())
        needs.emplace(typical(bytes), [&, slot, type] { reserve_slot(action, slot, type); });
    };
    for (const Action& action : program_.body.actions) {
      if (!action.kernel) continue;
      note(action, memory_.slots, {DType::UInt8, {callees_.at(&action).scratch_bytes}});
      for (const Port& port : action.outputs) {
        if (const Home& home = memory_.homes[port.buffer]; home.kind == Home::Kind::Slot)
          note(action, home.index, program_.buffers[port.buffer].type);
      }
    }
    for (const auto& [bytes, reserve] : needs) reserve();
  }

  void write_actions(const Body& body) {
    if (&body != &program_.body) held_.clear();
    for (const Action& action : body.actions) {
      if (action.kernel) {
        write_kernel(action);
      } else if (action.plugin) {
        write_plugin_call(action);
      } else if (action.node.is("check")) {
        write_check(action);
      } else if (action.node.is("name_sizes")) {
        const Exprs& symbols = action.node.attrs.exprs("symbols");
        for (std::size_t i = 0; i < symbols.size(); ++i)
          bind(symbols[i], action.node.attrs.exprs("formulas")[i]);
      } else if (action.node.is("read_sizes")) {
        write_read_sizes(action);
      } else if (action.node.is("draw")) {
        write_draw(action);
      } else if (action.node.is("append")) {
        reserve_outputs(action);
        copy(address(action.outputs[0]) + cast(address_type, bytes_of(action.inputs[0])),
             action.inputs[1]);
      } else if (action.node.is("if")) {
        write_if(action);
      } else if (action.node.is("slices")) {
        write_slices(action);
      } else if (!action.node.is("rank")) {
        write_loop(action);
      }
      if (!action.inner_graphs.empty()) held_.clear();
    }
  }

  void write_kernel(const Action& action) {
    const Callee& callee = callees_.at(&action);
    Exprs operands;
    Expr bytes = 0;
    reserve_outputs(action);
    for (const auto* ports : {&action.inputs, &action.outputs}) {
      for (const Port& port : *ports) {
        operands.push_back(address(port));
        if (bytes->depth < max_expr_depth / 2) bytes = bytes + bytes_of(port);
      }
    }
    const bool has_scratch = !is_constant(callee.scratch_bytes, 0);
    if (has_scratch) reserve_slot(action, memory_.slots, {DType::UInt8, {callee.scratch_bytes}});
    operands.push_back(has_scratch ? slots_(memory_.slots) : integer(address_type, 0));
    operands.insert(operands.end(), callee.symbols.begin(), callee.symbols.end());

    const Expr profiling = service("begin_kernel") != 0;
    emit(if_then(profiling, evaluate(service("begin_kernel", {callee.index}))));
    for (const UpdatedInput& update : updated_inputs(state_of(action.kernel->schedule))) {
      const Port& source = action.inputs[update.input];
      const Expr destination = address(action.outputs[update.output]);
      emit(if_then(destination != address(source), nested([&] { copy(destination, source); })));
    }
    const Expr status = call(DType::Int32, callee.function, operands);
    emit(memory_.on_device ? if_then(status != 0, return_status(1)) : evaluate(status));
    emit(if_then(profiling,
                 evaluate(service("end_kernel", {callee.index, action.kernel->flops, bytes}))));
    if (!callee.may_fault) return;
    const std::vector<std::string>& suspects = action.kernel->suspects;
    fail_if(service("fault") != 0,
            suspects.empty() ? action : Action{.node = {.sources = suspects}}, "\x02");
  }

  void write_plugin_call(const Action& action) {
    const Callee& callee = callees_.at(&action);
    for (const Port& port : action.outputs) reserve(action, port.buffer);
    Exprs values;
    Expr bytes = 0;
    for (const auto* ports : {&action.inputs, &action.outputs}) {
      for (const Port& port : *ports) {
        values.push_back(address(port));
        if (bytes->depth < max_expr_depth / 2) bytes = bytes + bytes_of(port);
      }
    }
    const Expr first_size = cast(address_type, 8 * std::ssize(values));
    values.insert(values.end(), action.plugin->sizes.begin(), action.plugin->sizes.end());
    const Expr tensors = list(values);
    const Expr profiling = service("begin_kernel") != 0;
    emit(if_then(profiling, evaluate(service("begin_kernel", {callee.index}))));
    const Expr status =
        remember(service("run_region", {callee.region, tensors, tensors + first_size}));
    emit(if_then(status != 0, return_status(1)));
    emit(if_then(profiling,
                 evaluate(service("end_kernel", {callee.index, action.plugin->flops, bytes}))));
  }

  void write_check(const Action& action) {
    std::string message = action.node.attrs.text("message");
    for (std::size_t at = 0; (at = message.find("{}", at)) != std::string::npos;)
      message.replace(at, 2, "\x01");
    fail_if(!action.node.attrs.exprs("condition")[0], action, message,
            action.node.attrs.exprs("values"));
  }

  void write_read_sizes(const Action& action) {
    const Exprs& symbols = action.node.attrs.exprs("symbols");
    const Tensor source = make_tensor("source", DType::Int64, {symbols.size()});
    const Expr from = address(action.inputs[0]);
    emit(allocate(source, nested([&] {
                    if (memory_.on_device) {
                      ask_device("download", {address_of(source, {0}), from, 8 * symbols.size()});
                    }
                    for (std::size_t i = 0; i < symbols.size(); ++i)
                      bind(symbols[i], clamp(source(i), -max_size, max_size));
                  }),
                  memory_.on_device ? Expr() : from));
  }

  void write_draw(const Action& action) {
    const Exprs& symbols = action.node.attrs.exprs("symbols");
    const bool repeats = action.node.attrs.integer("repeats") != 0;
    bind(symbols[0], repeats ? Expr(0) : cast(DType::Int64, service("seed") & (max_size - 1)));
    bind(symbols[1], draws_);
    bind(draws_, draws_ + 1);
  }

  /// Copies values into the action's first outputs, whose own symbols take on the values' sizes.
  /// Where `appends` gives an axis, the value is added to the end of the output along it.
  void hand_over(const Action& action, std::span<const Port> values, const Ints& appends = {}) {
    const ExprMap<bool> symbols = as_set(action.node.attrs.exprs("symbols"));
    const auto keep = [&](const Expr& size) { return as_integer(size) ? size : remember(size); };
    std::vector<Port> sources(values.begin(), values.end());
    std::vector<Shape> shapes;
    Exprs kept_bytes(sources.size(), 0);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      for (Expr& size : sources[i].type.shape) size = keep(size);
      Shape& shape = shapes.emplace_back(sources[i].type.shape);
      if (appends.empty() || appends[i] < 0) continue;
      kept_bytes[i] = keep(bytes_of(action.outputs[i]));
      shape[appends[i]] = keep(shape[appends[i]] + action.outputs[i].type.shape[appends[i]]);
    }
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const Shape& shape = action.outputs[i].type.shape;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (symbols.contains(shape[axis])) bind(shape[axis], shapes[i][axis]);
      }
    }
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const Port& output = action.outputs[i];
      if (output.buffer == sources[i].buffer) continue;
      reserve_slot(action, memory_.homes[output.buffer].index, output.type, kept_bytes[i]);
      copy(address(output) + cast(address_type, kept_bytes[i]), sources[i]);
    }
  }

  void write_if(const Action& action) {
    const auto branch = [&](const Body& inner) {
      return nested([&] {
        write_actions(inner);
        hand_over(action, inner.outputs);
      });
    };
    const Stmt if_true = branch(action.inner_graphs[0]);
    emit(if_then(action.node.attrs.exprs("condition")[0], if_true, branch(action.inner_graphs[1])));
  }

  /// The slices are about equal, and as near to the wanted size as that allows.
  void write_slices(const Action& action) {
    const auto attr = [&](const char* name) { return action.node.attrs.exprs(name)[0]; };
    const Expr total = attr("total");
    const Expr first = attr("first");
    const Expr wanted = attr("per_thread") * cast(DType::Int64, service("threads"));
    const Expr step = remember(ceil_div(total, max((total + wanted / 2) / wanted, 1)));
    reserve_outputs(action);
    bind(first, 0);
    emit(while_loop(first < total, nested([&] {
                      bind(attr("items"), min(step, total - first));
                      write_actions(action.inner_graphs[0]);
                      bind(first, first + step);
                    })));
  }

  /// Makes room for `count` rows of a stacked output, and keeps the first `kept`.
  void reserve_rows(const Action& action, const Port& stack, const Expr& count, const Expr& kept) {
    Port part = stack;
    part.type.shape[0] = kept;
    const Expr keep = bytes_of(part);
    part.type.shape[0] = count;
    reserve_slot(action, memory_.homes[stack.buffer].index, part.type, keep);
  }

  void write_loop(const Action& action) {
    const auto attr = [&](const char* name) { return action.node.attrs.exprs(name)[0]; };
    const std::size_t carried = action.node.attrs.integer("carried");
    const Body& body = action.inner_graphs[0];
    const Expr iteration = attr("iteration");
    const Expr count = remember(attr("count"));
    const Expr going = remember(1);
    bind(iteration, 0);
    hand_over(action, std::span(action.inputs).first(carried));
    for (std::size_t i = carried; i < action.outputs.size(); ++i)
      reserve_rows(action, action.outputs[i], 0, 0);
    emit(while_loop((going != 0) & (iteration < count), nested([&] {
                      write_actions(body);
                      bind(going, cast(DType::Int64, attr("proceed")));
                      for (std::size_t i = carried; i < action.outputs.size(); ++i) {
                        reserve_rows(action, action.outputs[i], iteration + 1, iteration);
                        copy(address(action.outputs[i]) +
                                 cast(address_type, iteration * bytes_of(body.outputs[i])),
                             body.outputs[i]);
                      }
                      hand_over(action, std::span(body.outputs).first(carried),
                                action.node.attrs.integers("appends"));
                      bind(iteration, iteration + 1);
                    })));
    if (is_among(attr("iterations"), action.node.attrs.exprs("symbols")))
      bind(attr("iterations"), iteration);
  }

  const Program& program_;
  const MemoryPlan& memory_;
  const std::map<const Action*, Callee>& callees_;
  Tensor inputs_, given_;
  Tensor slots_;  ///< The last is the scratch memory of all kernels.
  Tensor outputs_;
  Tensor sizes_ = make_tensor("sizes", DType::Int64, {0});
  Tensor list_ = make_tensor("list", DType::Int64, {0});  ///< For passing numbers to a service.
  std::int64_t cells_ = 0, longest_list_ = 0;
  ExprMap<Expr> values_;               ///< Where each symbol is kept.
  Expr draws_;                         ///< How many `draw` nodes have run.
  std::map<std::size_t, Expr> ranks_;  ///< Of the outputs whose rank the run decides.
  std::vector<bool> reserved_;
  /// By slot, the bytes that it was given since the last branch or change of a size.
  std::map<std::int64_t, Exprs> held_;
  std::vector<Stmt> statements_;
};

}  // namespace

Function make_entry(const Program& program, const MemoryPlan& memory,
                    const std::map<const Action*, Callee>& callees,
                    const std::vector<GivenSize>& sizes, const std::vector<std::string>& outputs) {
  return EntryWriter(program, memory, callees, sizes, outputs).write();
}

}  // namespace tw
