// Random numbers, each a hash of a key and its own position, so that threads need no shared state.
#include <bit>
#include <numbers>

#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

/// The output of SplitMix64 after `steps` steps from the state `key`.
Term split_mix(const Operand& key, const Term& steps) {
  const auto word = [](std::uint64_t bits) {
    return integer(DType::UInt64, std::bit_cast<std::int64_t>(bits));
  };
  const auto stir = [](const Term& z, int shift) {
    return elementwise("bitwise_xor", {z, elementwise("shift_right", {z, shift})});
  };
  const Term state = key + (steps + 1) * word(0x9e3779b97f4a7c15);
  return stir(stir(stir(state, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb), 31);
}

/// 64 bits for each element.
Term random_words(Call& call, const Shape& shape) {
  Composer& composer = call.composer;
  const auto [run_seed, count] = composer.draw();
  const Expr seed = call.has("seed")
                        ? Expr(std::bit_cast<std::uint32_t>(static_cast<float>(call.real("seed"))))
                        : run_seed;
  const Term key =
      split_mix(composer.scalar(DType::UInt64, seed), composer.scalar(DType::UInt64, count));
  return reshape(split_mix(key, iota(composer, product(shape), DType::UInt64)), shape);
}

/// A number in [0, 1) from `bits` bits of each word, after the lowest `skipped`.
Term fraction(const Term& words, DType type, int skipped, int bits) {
  const std::int64_t range = std::int64_t{1} << bits;
  const Term whole =
      elementwise("bitwise_and", {elementwise("shift_right", {words, skipped}), range - 1});
  return cast(type, whole) / static_cast<double>(range);
}

Term uniform(Call& call, const Term& words, DType type) {
  const double low = call.real("low", 0);
  // With more bits than the result holds, some numbers would round up to `high`.
  const int bits = type == DType::Float64   ? 53
                   : type == DType::Float32 ? 24
                   : type == DType::Float16 ? 11
                                            : 8;
  return cast(type, fraction(words, DType::Float64, 0, bits) * (call.real("high", 1) - low) + low);
}

/// The Box-Muller transform.
Term normal(Call& call, const Term& words, DType type) {
  const DType real = type == DType::Float64 ? type : DType::Float32;
  const int bits = type == DType::Float64 ? 32 : 24;
  const Term radius = sqrt(log(1 - fraction(words, real, 32, bits)) * -2);
  const Term angle = fraction(words, real, 0, bits) * (2 * std::numbers::pi);
  return cast(type, radius * cos(angle) * call.real("scale", 1) + call.real("mean", 0));
}

Converter random(Term (*distribution)(Call&, const Term&, DType), bool like_input) {
  return [=](Call& call) -> Terms {
    const DType type = call.dtype("dtype", like_input ? call.input(0).dtype() : DType::Float32);
    if (!is_float(type)) throw InvalidModel("the result must be of a floating-point type");
    if (!like_input && !call.has("shape")) throw InvalidModel("the shape is missing");
    const Shape shape = like_input ? call.input(0).shape() : to_shape(call.integers("shape"));
    return {distribution(call, random_words(call, shape), type)};
  };
}

Terms bernoulli(Call& call) {
  const Term chances = call.input(0);
  const Term draws = fraction(random_words(call, chances.shape()), DType::Float64, 0, 53);
  return {cast(call.dtype("dtype", chances.dtype()), draws < cast(DType::Float64, chances))};
}

/// A sample is the number of classes whose running total of weights it has passed.
Terms multinomial(Call& call) {
  const Term logits = cast(DType::Float64, ranked(call.input(0), 2, "the input"));
  const Expr& classes = logits.size(1);
  call.composer.require(classes > 0, "there are no classes to draw from");
  const Term weights = exp(logits - reduce("max", logits, {1}));
  const Term totals = unsqueeze(call.composer.apply("cumulative", {weights}, {{"axis", 1}}), 1);
  const Term words = random_words(call, {logits.size(0), call.positive("sample_size", 1), 1});
  const Term draws = fraction(words, DType::Float64, 0, 52) * slice(totals, 2, classes - 1, 1);
  const Term passed = reduce("sum", cast(DType::Int64, totals <= draws), {2});
  return {cast(call.dtype("dtype", DType::Int32), squeeze(passed, 2))};
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Multinomial", multinomial},
      {"RandomNormal", random(normal, false)},
      {"RandomNormalLike", random(normal, true)},
      {"RandomUniform", random(uniform, false)},
      {"RandomUniformLike", random(uniform, true)},
  };
}

}  // namespace tw::onnx
