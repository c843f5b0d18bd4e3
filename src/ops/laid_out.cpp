#include "ops/laid_out.h"

#include <fmt/format.h>

#include "ops/family.h"
#include "support/check.h"
#include "support/text.h"

namespace tw {

LaidOut::LaidOut(OpCall& call, int operand, const std::string& layout_attr,
                 const std::string& sizes_attr, const std::string& letters)
    : tensor(call.inputs[operand]) {
  const std::string& text = call.attrs.text(layout_attr);
  layout =
      with_context([&] { return quote(layout_attr); }, [&] { return parse_layout(text, letters); });
  expect_rank(tensor, layout.rank(), operand == 0 ? "the input" : "the weights");
  sizes = call.attrs.exprs(sizes_attr).empty()
              ? layout.padded_sizes(tensor.shape())
              : exprs_of(call, sizes_attr, static_cast<int>(letters.size()));
  if (!layout.is_blocked() && call.attrs.exprs(sizes_attr).empty()) return;
  require_sizes(call, sizes);
  const Shape expected = layout.stored_shape(sizes);
  for (int axis = 0; axis < layout.rank(); ++axis) {
    call.require(tensor.shape()[axis] == expected[axis],
                 fmt::format("axis {} has the size {{}}, but the layout {} needs {{}}", axis, text),
                 {tensor.shape()[axis], expected[axis]});
  }
}

}  // namespace tw
