#include "import/transformer.h"

#include <cmath>

#include "ir/simplify.h"
#include "ops/attention.h"

namespace tw {

Term attention(const Term& query, const Term& key, const Term& value,
               const AttentionOptions& options) {
  Composer& composer = query.composer();
  Terms inputs{query, key, value};
  for (const Term& x : inputs) ranked(x, 4, "each of the query, the key and the value");
  Attrs attrs{
      {"softcap", options.softcap}, {"causal", options.causal ? 1 : 0}, {"window", options.window}};
  if (options.scale) {
    attrs["scale"] = *options.scale;
  } else if (const auto depth = as_number(query.size(3))) {
    attrs["scale"] = 1 / std::sqrt(*depth);
  } else {
    inputs[0] = query / sqrt(composer.scalar(query.dtype(), query.size(3)));
  }

  const auto add = [&](const std::string& flag, const Term& x) {
    attrs[flag] = 1;
    inputs.push_back(align(x, replaced(query.shape(), 3, key.size(2))));
  };
  const auto by_item = [](const Term& x) { return along_axis(cast(DType::Int64, x), 0, 4); };
  const auto is = [](const Term& x, const Expr& size) {
    const auto elements = x.known_elements();
    return elements && elements->size() == 1 &&
           can_prove(cast(DType::Int64, elements->front()) == size);
  };
  if (options.mask.defined()) add("has_mask", options.mask);
  if (options.bias.defined()) add("has_bias", options.bias);
  if (options.offset.defined() && (options.causal || options.window > 0) &&
      !is(options.offset, key.size(2) - query.size(2)))
    add("has_offset", by_item(options.offset));
  if (options.length.defined() && !is(options.length, key.size(2)))
    add("has_length", by_item(options.length));
  return composer.apply(attention_op, inputs, std::move(attrs));
}

/// Each element meets its partner through a view, so that a kernel can turn what it loads.
Term rotate_pairs(const Term& x, const Term& cosines, const Term& sines, bool interleaved) {
  const Expr& pairs = cosines.size(-1);
  const Expr turned = simplify(2 * pairs);
  x.composer().require(turned <= x.size(-1), "cannot rotate {} of {} elements",
                       {turned, x.size(-1)});
  const int last = x.rank() - 1;
  const int side = interleaved ? -1 : -2;
  const Term both =
      reshape(slice(x, last, 0, turned),
              joined(part(x.shape(), 0, last), interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const Term signs = x.composer().tensor(x.dtype(), interleaved ? Ints{2} : Ints{2, 1}, {-1, 1});
  const auto table = [&](const Term& entries) {
    return align(unsqueeze(cast(x.dtype(), entries), side), both.shape());
  };
  const Term y = reshape(both * table(cosines) + flip(both, side) * signs * table(sines),
                         replaced(x.shape(), last, turned));
  if (same(turned, x.size(last))) return y;
  return concat({y, slice(x, last, turned, x.size(last) - turned)}, last);
}

Term to_heads(const Term& x, const Expr& heads) {
  ranked(x, 3, "a tensor with its heads joined");
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), {0, 2, 1, 3});
}

Term from_heads(const Term& x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

}  // namespace tw
