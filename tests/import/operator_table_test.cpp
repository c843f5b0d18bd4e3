#include <gmock/gmock.h>

#include <filesystem>

#include "import/onnx/operators.h"
#include "support/files.h"
#include "support/text.h"

namespace tw {
namespace {

TEST(OperatorTable, TheManualListsEveryOperator) {
  const std::string page =
      "# ONNX operators\n\n"
      "This page is generated from the importer. [onnx.md](onnx.md) has the types and opsets.\n"
      "A *constant* operand is an initializer, follows from those and from fixed sizes, or is "
      "given\nwith `--constant`.\n\n" +
      onnx::operator_table();
  if (bytes_text(map_file(OPERATOR_PAGE)) == page) return;
  const std::string fresh = std::filesystem::absolute("onnx-operators.md");
  write_file(fresh, std::vector{text_bytes(page)});
  FAIL() << "the table is out of date; run: cp " << fresh << " " << OPERATOR_PAGE;
}

}  // namespace
}  // namespace tw
