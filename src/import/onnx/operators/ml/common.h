// What the operators of the domain ai.onnx.ml share. Their specification leaves much open, above
// all for two classes. There they do what ONNX Runtime does, since exporters test against that.
#pragma once

#include <string>
#include <string_view>

#include "import/onnx/operators.h"

namespace tw::onnx::ml {

Operators feature_operators();
Operators linear_operators();
Operators tree_operators();

/// A constant. Throws `InvalidModel`, calling the values `name`, unless they fill the shape.
Term table(Composer& composer, DType type, const Reals& values, const Ints& shape,
           std::string_view name);
Term table(Composer& composer, DType type, const Reals& values);
Term table(Composer& composer, const Ints& values);

Reals reals_of(const Array& array);
Ints integers_of(const Array& array);

/// Input 0 as a matrix of that type. A vector is one row.
Term rows_of(Call& call, DType type);

/// Throws `Unsupported` if the node has one of these attributes, which hold strings.
void refuse_strings(Call& call, std::initializer_list<std::string_view> names);

/// The attribute `name`, which must list at least one.
Ints class_labels(Call& call, std::string_view name);

/// For each row, the label of its first largest score.
Term label_of_best(const Term& scores, const Ints& labels);

/// For each element of a column, the second label where it holds and the first elsewhere.
Term label_by(const Term& condition, const Ints& labels);

/// The attribute "post_transform".
std::string transform_of(Call& call);

/// Each row of scores under that transform.
Term transformed(const Term& scores, std::string_view transform);

/// What the score of the second of two classes says about the first.
enum class Opposite : std::uint8_t { Complement, Negative };

/// The scores of both classes from a column for the second.
Term both_classes(const Term& score, std::string_view transform, Opposite opposite);

}  // namespace tw::onnx::ml
