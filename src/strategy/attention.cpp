#include "strategy/attention.h"

#include "ir/simplify.h"
#include "ops/lists.h"
#include "te/definition.h"

namespace tw {
namespace {

/// Up to so many queries, reading the keys once for each costs less than tiles of queries do.
constexpr std::int64_t few_queries = 8;

/// Where each key has a query, a few of them are little work either way.
Expr has_few_queries(const Attention& a) {
  return can_prove(a.keys <= a.queries) ? Expr(false) : simplify(a.queries <= few_queries);
}

}  // namespace

Attention::Attention(Draft& draft)
    : AttentionFormulas(draft.anchor().attrs, draft.operands()),
      target(draft.target()),
      all_key_heads(simplify(product(items) * key_heads)),
      rows(simplify(queries * group)) {}

Indices Attention::item_of(const Expr& key_head) const {
  return unflatten_index(key_head / key_heads, items);
}

Attention::Row Attention::row_of(const Expr& key_head, const Expr& row) const {
  return {item_of(key_head), key_head % key_heads * group + row % group, row / group};
}

Expr Attention::key_at(const Expr& key_head, const Expr& position, const Expr& k) const {
  return key(item_of(key_head), key_head % key_heads, position, k);
}

Expr Attention::value_at(const Expr& key_head, const Expr& position, const Expr& feature) const {
  return value(item_of(key_head), key_head % key_heads, position, feature);
}

Expr Attention::sees(const Expr& key_head, const Expr& from, const Expr& to, const Expr& position,
                     const Expr& count) const {
  const Indices item = item_of(key_head);
  return simplify((position < end(item, to)) & (position + count > first(item, from)));
}

ScheduledKernel attend(Draft& draft,
                       const std::function<AttentionVariant(const Attention&, Shape& domain)>& many,
                       AttentionVariant (*few)(const Attention&)) {
  const Attention a(draft);
  const Expr is_few = has_few_queries(a);
  Shape domain{a.all_key_heads, a.rows, a.features};
  std::vector<AttentionVariant> variants;
  if (!is_constant(is_few, 1)) variants.push_back(many(a, domain));
  if (!is_constant(is_few, 0)) variants.push_back(few(a));

  const Indices i = te::axes_of(domain);
  Expr value = variants[0].element(i);
  if (variants.size() > 1) value = select(is_few, variants[1].element(i), value);
  const Attention::Row row = a.row_of(i[0], i[1]);
  const Element element{simplify(joined(row.item, {row.head, row.query, i[2]})), value};
  const Tensor output = draft.with_epilogue(i, element, (i[1] < a.rows) & (i[2] < a.features));

  Schedule s = draft.begin({output});
  Schedule other = s;
  variants[0].schedule(s, output);
  if (variants.size() > 1) {
    variants[1].schedule(other, output);
    s.specialize(is_few, other);
  }
  return draft.finish(std::move(s), "attention", a.flops());
}

}  // namespace tw
