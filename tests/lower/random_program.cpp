#include "lower/random_program.h"

#include <algorithm>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "target/multipliers.h"
#include "tilewright/builder.h"

namespace tw::testing {
namespace {

/// Keeps the interpreter quick.
constexpr std::int64_t max_points = 200;

class ProgramWriter {
 public:
  explicit ProgramWriter(Dice& dice) : dice_(dice) {}

  RandomProgram write() {
    type_ = any_type();
    for (auto count = dice_.between(1, 2); count > 0; --count) add_input();
    for (auto count = dice_.pick({1, 2, 2, 2, 3, 3, 4}); count > 0; --count) {
      if (dice_.percent(10)) type_ = any_type();
      const std::string name = "s" + std::to_string(tensors_.size());
      const bool scans = dice_.percent(6) && tensors_.back().rank() > 0;
      tensors_.push_back(scans ? scan(name) : dice_.percent(8) ? contraction(name) : formula(name));
      if (count == 1 || dice_.percent(8)) program_.outputs.push_back(tensors_.back());
    }
    return program_;
  }

 private:
  DType any_type() {
    if (dice_.percent(50)) return dice_.pick({DType::Int32, DType::Float32});
    return static_cast<DType>(dice_.between(0, static_cast<int>(DType::Float64)));
  }

  std::int64_t value_of(const Expr& size) const {
    return *as_integer(substitute(size, program_.sizes));
  }

  /// Shrinks sizes until there are few enough points.
  Shape limited(Shape shape) {
    const auto points = [&] {
      std::int64_t total = 1;
      for (const Expr& size : shape) total *= std::max<std::int64_t>(value_of(size), 1);
      return total;
    };
    while (points() > max_points) {
      const std::int64_t axis = dice_.between(0, std::ssize(shape) - 1);
      shape[axis] = dice_.between(1, 5);
    }
    return shape;
  }

  Expr any_size() { return dice_.percent(15) ? dice_.between(20, 80) : dice_.between(1, 13); }

  Expr input_size() {
    if (dice_.percent(80)) return any_size();
    if (symbols_.empty() || dice_.percent(40)) {
      symbols_.push_back(te::var("n" + std::to_string(symbols_made_++)));
      program_.sizes[symbols_.back()] = dice_.percent(80) ? any_size() : Expr(dice_.between(0, 2));
      return symbols_.back();
    }
    return dice_.pick(symbols_);
  }

  void add_input() {
    Shape shape(dice_.pick({0, 1, 1, 2, 2, 2, 2, 3, 3}));
    for (Expr& size : shape) size = input_size();
    const DType type = dice_.percent(85) ? type_ : any_type();
    tensors_.push_back(
        te::placeholder(limited(shape), type, "in" + std::to_string(tensors_.size())));
    program_.inputs.push_back(tensors_.back());
    std::vector<std::int64_t> sizes;
    for (const Expr& size : tensors_.back().shape()) sizes.push_back(value_of(size));
    const Array& array = program_.values.emplace_back(type, sizes);
    for (std::int64_t i = 0; i < array.size(); ++i) {
      const std::int64_t number =
          type == DType::Bool ? dice_.between(0, 1) : dice_.between(-60, 60);
      write_scalar(type, array.data(), i, integer(type, number)->value);
    }
    // Later sizes may use only the symbols that an input gives.
    std::erase_if(symbols_, [&](const Expr& symbol) {
      return std::ranges::none_of(program_.inputs, [&](const Tensor& input) {
        return uses(product(input.shape()), symbol);
      });
    });
  }

  Expr related_size(const Expr& size) {
    switch (dice_.between(0, 9)) {
      case 0:
      case 1:
      case 2: return max(size - dice_.between(1, 3), 0);
      case 3: return size / 2;
      case 4: return dice_.percent(50) ? size * 2 : size + dice_.between(1, 2);
      default: return size;
    }
  }

  Expr any_index(const Indices& axes, const Expr& size) {
    if (axes.empty() || dice_.percent(4)) return dice_.between(0, 2);
    const Expr axis = dice_.pick(axes);
    const Expr other = dice_.pick(axes);
    const std::int64_t small = dice_.between(1, 3);
    switch (dice_.between(0, 12)) {
      case 0:
      case 1:
      case 2: return axis + small;
      case 3: return axis - small;
      case 4:
      case 5: return axis + other;
      case 6: return axis * 2 + dice_.between(0, 1);
      case 7: return axis / (small + 1);
      case 8: return size - 1 - axis;
      case 9: return dice_.pick({axis * small - other, axis % (small + 1), axis * other});
      default: return axis;
    }
  }

  /// An index that needs no guard if one turns up, as it does in a stencil or a product.
  Expr index_within(const Indices& axes, const Expr& size, Expr& inside) {
    Expr index;
    for (int tries = dice_.percent(75) ? 6 : 1; tries > 0; --tries) {
      index = any_index(axes, size);
      if (!as_integer(index) && can_prove((index >= 0) & (index < size))) return index;
    }
    if (dice_.percent(8)) index = cast(DType::Int64, as(DType::Int8, load(tensors_[0], axes)));
    if (dice_.percent(1)) return index;
    if (dice_.percent(60) && can_prove(size > 0)) {
      return dice_.percent(65) ? clamp(index, 0, size - 1) : index % size;
    }
    inside = inside & (index >= 0) & (index < size);
    return index;
  }

  Expr load(const Tensor& tensor, const Indices& axes) {
    Expr inside = true;
    Indices at;
    for (const Expr& size : tensor.shape()) at.push_back(index_within(axes, size, inside));
    return select(inside, tensor(at), integer(tensor.dtype(), dice_.between(0, 1)));
  }

  /// Floats hold only small whole numbers.
  static Expr as(DType type, const Expr& value) {
    if (type == value.dtype()) return value;
    if (type == DType::Bool) return value > 9;
    if (is_float(value.dtype())) return cast(type, cast(DType::Int32, clamp(value, -99, 99)));
    return cast(type, is_float(type) ? cast(DType::Int8, value) : value);
  }

  Expr expression(const Indices& axes, int depth) {
    if (depth == 0) {
      if (!axes.empty() && dice_.percent(8)) return as(type_, dice_.pick(axes));
      return as(type_, load(dice_.percent(70) ? tensors_.back() : dice_.pick(tensors_), axes));
    }
    const Expr a = expression(axes, depth - 1);
    const Expr b = dice_.percent(15) ? integer(type_, dice_.between(1, 7)) : expression(axes, 0);
    if (dice_.percent(15)) return select(dice_.percent(50) ? a < b : condition(axes), a, b);
    if (type_ == DType::Bool) return binary(dice_.pick({Kind::And, Kind::Or, Kind::Xor}), a, b);
    if (is_float(type_) && dice_.percent(25)) return clamp(a, -15, 15) * clamp(b, -15, 15);
    if (is_float(type_))
      return binary(dice_.pick({Kind::Add, Kind::Sub, Kind::Add, Kind::Max}), a, b);
    if (dice_.percent(15))
      return binary(dice_.pick({Kind::Div, Kind::Mod, Kind::Shr, Kind::Min}), a, b);
    return binary(dice_.pick({Kind::Add, Kind::Sub, Kind::Mul, Kind::Xor}), a, b);
  }

  Expr condition(const Indices& axes) {
    if (dice_.percent(25)) return as(DType::Bool, load(dice_.pick(tensors_), axes));
    const Expr left = any_index(axes, 5);
    const Expr right = dice_.percent(50) ? any_index(axes, 5) : Expr(dice_.between(0, 6));
    return binary(dice_.pick({Kind::Lt, Kind::Le, Kind::Ne}), left, right);
  }

  Expr reduction(Indices axes) {
    Indices own;
    for (auto count = dice_.pick({1, 1, 2}); count > 0; --count) {
      const Shape& sizes = tensors_.back().shape();
      Expr extent = sizes.empty() || dice_.percent(55) ? dice_.between(1, 4) : dice_.pick(sizes);
      if (!own.empty() && value_of(extent) > 6) extent = 3;
      own.push_back(te::reduce_axis(extent));
    }
    axes.insert(axes.end(), own.begin(), own.end());
    const Expr where = dice_.percent(20) ? condition(axes) : true;
    Expr value = expression(axes, dice_.pick({0, 0, 1}));
    if (type_ == DType::Bool) return te::reduce_max(value, own, where);
    if (is_float(type_)) value = clamp(value, -99, 99);
    if (dice_.percent(10)) return as(type_, te::argmax(value, own, where));
    if (!is_half(type_) && dice_.percent(75)) return te::sum(value, own, where);
    if (is_integer(type_) && dice_.percent(30)) return te::prod(value | 1, own, where);
    const auto larger = [](Expr a, Expr b) { return select(a < b, b, a); };
    return te::reduce(value, own, larger, is_float(type_) ? integer(type_, -99) : lowest(type_),
                      where);
  }

  Tensor formula(const std::string& name) {
    Shape shape;
    for (const Expr& size : tensors_.back().shape()) {
      if (dice_.percent(90)) shape.push_back(related_size(size));
    }
    if (shape.size() < 3 && dice_.percent(shape.empty() ? 70 : 15)) shape.push_back(any_size());
    if (dice_.percent(15)) dice_.shuffle(shape);
    const auto element = [&](const Indices& axes) {
      if (dice_.percent(55)) return expression(axes, dice_.pick({0, 1, 1, 2}));
      const Expr total = reduction(axes);
      return dice_.percent(85) ? total : max(total, expression(axes, 0));
    };
    return te::compute(limited(shape), element, name);
  }

  /// A matrix product in the types of one of the multipliers.
  Tensor contraction(const std::string& name) {
    const Multiplier& row = multipliers()[dice_.between(0, std::ssize(multipliers()) - 1)];
    const auto size = [&] {
      return symbols_.empty() || dice_.percent(75) ? any_size() : dice_.pick(symbols_);
    };
    const Shape shape = limited({size(), size()});
    const Expr step = te::reduce_axis(dice_.between(1, 19));
    const auto factor = [&](DType type, const Expr& axis) {
      const Expr value = as(type, load(dice_.pick(tensors_), {axis, step}));
      return cast(row.sum, is_float(type) ? clamp(value, -15, 15) : value);
    };
    const auto element = [&](const Indices& axes) {
      const Expr data = factor(row.data, axes[0]);
      const Expr weights = factor(row.weights, axes[1]);
      return te::sum(data * weights, {step}, dice_.percent(15) ? condition({axes[1], step}) : true);
    };
    return te::compute(shape, element, name);
  }

  /// A running maximum along the last axis.
  Tensor scan(const std::string& name) {
    const Shape& shape = tensors_.back().shape();
    te::Builder b(Shape(shape.begin(), shape.end() - 1));
    const Tensor result = b.output(shape, type_, name);
    const Tensor best = b.local({}, type_);
    b.store(best, {}, integer(type_, 0));
    b.loop(shape.back(), [&](const Expr& j) {
      Indices at = b.axes();
      at.push_back(j);
      const Expr next = b.let(as(type_, tensors_.back()(at)));
      b.when(next > best(), [&] { b.store(best, {}, next); });
      b.store(result, at, best());
    });
    return b.finish()[0];
  }

  Dice& dice_;
  RandomProgram program_;
  std::vector<Tensor> tensors_;
  std::vector<Expr> symbols_;
  int symbols_made_ = 0;
  DType type_ = DType::Int32;
};

}  // namespace

RandomProgram random_program(Dice& dice) { return ProgramWriter(dice).write(); }

}  // namespace tw::testing
