// Scaling, encoding and selecting features.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "import/onnx/operators/ml/common.h"

namespace tw::onnx::ml {
namespace {

/// A list of one value, or of one for each feature, as an operand beside `x`.
Term per_feature(const Term& x, const Term& values, std::string_view name) {
  if (is_constant(values.size(0), 1)) return reshape(values, {});
  x.composer().require(x.size(-1) == values.size(0),
                       fmt::format("the input has {{}} features, but \"{}\" has {{}} values", name),
                       {x.size(-1), values.size(0)});
  return values;
}

Terms scaler(Call& call) {
  const DType type = call.input(0).dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const Term x = cast(type, call.input(0));
  const auto operand = [&](std::string_view name, double fallback) {
    const Reals values = call.has(name) ? call.reals(name) : Reals{fallback};
    return per_feature(x, table(call.composer, type, values), name);
  };
  return {cast(DType::Float32, (x - operand("offset", 0)) * operand("scale", 1))};
}

Terms normalizer(Call& call) {
  const Term x = cast(DType::Float32, call.input(0));
  const std::string norm = call.choice("norm", {"MAX", "L1", "L2"});
  const Term size = norm == "MAX"  ? reduce("max", x, {-1})
                    : norm == "L1" ? reduce("sum", abs(x), {-1})
                                   : sqrt(reduce("sum", x * x, {-1}));
  return {where(equal(size, 0), x, x / size)};
}

Terms binarizer(Call& call) {
  const Term x = call.input(0);
  const Term compared = is_float(x.dtype()) ? x : cast(DType::Float64, x);
  return {cast(x.dtype(), compared > call.real("threshold", 0))};
}

Terms imputer(Call& call) {
  const Term x = call.input(0);
  const Reals reals = call.reals("imputed_value_floats");
  const Ints integers = call.integers("imputed_value_int64s");
  const double missing_real = call.real("replaced_value_float", 0);
  const std::int64_t missing_integer = call.integer("replaced_value_int64", 0);
  if (!is_float(x.dtype())) {
    const Term values = cast(x.dtype(), table(call.composer, integers));
    return {where(equal(x, missing_integer), per_feature(x, values, "imputed_value_int64s"), x)};
  }
  const Term values = table(call.composer, x.dtype(), reals);
  return {where(std::isnan(missing_real) ? not_equal(x, x) : equal(x, missing_real),
                per_feature(x, values, "imputed_value_floats"), x)};
}

Terms one_hot_encoder(Call& call) {
  refuse_strings(call, {"cats_strings"});
  const Term x = unsqueeze(cast(DType::Int64, call.input(0)), -1);
  const Term matches = equal(x, table(call.composer, call.integers("cats_int64s")));
  if (!call.flag("zeros", true)) {
    const Term unknown = cast(DType::Int64, !reduce("max", matches, {-1}));
    const Expr count = call.composer.read_count(reduce("sum", flatten(unknown), {0}));
    call.composer.require(count == 0, "{} of the input's values are in no category", {count});
  }
  return {cast(DType::Float32, matches)};
}

/// A LabelEncoder's "keys" or "values", in whichever attribute has them.
Term listed(Call& call, const std::string& role) {
  refuse_strings(call, {"classes_strings", role + "_strings"});
  if (call.has(role + "_tensor"))
    return flatten(call.composer.constant(call.tensor(role + "_tensor")));
  const Reals reals = call.reals(role + "_floats");
  const Ints integers = call.integers(role + "_int64s");
  return reals.empty() ? table(call.composer, integers)
                       : table(call.composer, DType::Float32, reals);
}

/// For each element of `x`, the position of the first of `keys` that equals it, by a binary search.
/// Where there is none, it is the number of keys.
template <class List>
Term find_keys(const Term& x, const List& keys, const Term& key_table, bool finds_nan) {
  Composer& composer = x.composer();
  const auto is_nan = [](auto key) { return std::isnan(static_cast<double>(key)); };
  Ints order;
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    if (!is_nan(keys[i])) order.push_back(i);
  }
  std::ranges::stable_sort(order, {}, [&](std::int64_t i) { return keys[i]; });
  const Term none = composer.scalar(DType::Int64, std::ssize(keys));
  const auto nan = finds_nan ? std::ranges::find_if(keys, is_nan) : keys.end();
  const Term otherwise = where(not_equal(x, x), nan - keys.begin(), none);
  if (order.empty()) return otherwise;
  const Term positions = table(composer, order);
  const Term sorted = gather(key_table, positions, 0);
  Term first = full(composer, DType::Int64, x.shape(), 0);
  for (std::int64_t left = std::ssize(order); left > 1; left -= left / 2)
    first = where(gather(sorted, first + (left / 2 - 1), 0) < x, first + left / 2, first);
  return where(equal(gather(sorted, first, 0), x), gather(positions, first, 0), otherwise);
}

Terms label_encoder(Call& call) {
  const Term keys = listed(call, "keys");
  const Term values = listed(call, "values");
  if (!same(keys.size(0), values.size(0)))
    throw InvalidModel("the keys and the values differ in number");
  call.ignore("default_string");
  const double real = call.real("default_float", -0.0);
  const std::int64_t integer = call.integer("default_int64", -1);
  const Term fallback = call.has("default_tensor")
                            ? call.composer.constant(call.tensor("default_tensor"))
                        : is_float(values.dtype()) ? table(call.composer, values.dtype(), {real})
                                                   : table(call.composer, {integer});
  const Term x = cast(keys.dtype(), call.input(0));
  const Array known = *keys.value().constant;
  const Term found = is_float(keys.dtype()) ? find_keys(x, reals_of(known), keys, call.opset >= 4)
                                            : find_keys(x, integers_of(known), keys, false);
  return {gather(concat({values, reshape(cast(values.dtype(), fallback), {1})}, 0), found, 0)};
}

Terms array_feature_extractor(Call& call) {
  const Term x = call.input(0);
  return {gather(x.rank() == 1 ? unsqueeze(x, 0) : x, flatten(call.input(1)), -1)};
}

/// Each input is cut, or filled up with zeros, to its stated number of features.
Terms feature_vectorizer(Call& call) {
  const Ints widths = call.integers("inputdimensions");
  Terms parts = call.inputs();
  if (parts.empty() || widths.size() != parts.size())
    throw InvalidModel("\"inputdimensions\" does not have one entry for each input");
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Term x = cast(DType::Float32, parts[i]);
    x = x.rank() < 2 ? with_rank(x, 2) : reshape(x, {x.size(0), product(part(x.shape(), 1))});
    const Expr kept = min(x.size(1), widths[i]);
    parts[i] = pad(slice(x, 1, 0, kept), 1, 0, widths[i] - kept);
  }
  return {concat(parts, 1)};
}

Terms zip_map(Call& call) {
  const auto labels = std::ssize(call.integers("classlabels_int64s")) +
                      std::ssize(call.texts("classlabels_strings"));
  const Term scores = rows_of(call, DType::Float32);
  call.composer.require(scores.size(1) == labels, "there are {} scores for {} labels",
                        {scores.size(1), labels});
  return {scores};
}

}  // namespace

Operators feature_operators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor},
      {"ai.onnx.ml.Binarizer", binarizer},
      {"ai.onnx.ml.FeatureVectorizer", feature_vectorizer},
      {"ai.onnx.ml.Imputer", imputer},
      {"ai.onnx.ml.LabelEncoder", label_encoder, "The keys and values are numbers."},
      {"ai.onnx.ml.Normalizer", normalizer},
      {"ai.onnx.ml.OneHotEncoder", one_hot_encoder, "The categories are integers."},
      {"ai.onnx.ml.Scaler", scaler},
      {"ai.onnx.ml.ZipMap", zip_map, "It gives its tensor, with a column for each label."},
  };
}

}  // namespace tw::onnx::ml
