#include <gmock/gmock.h>

#include <memory>
#include <optional>

#include "runtime/metadata.h"
#include "tilewright/error.h"
#include "tilewright/runtime.h"

namespace tw::testing {
namespace {

using OwnedSession = std::unique_ptr<tw_session, decltype(&tw_session_destroy)>;

OwnedSession open_session() {
  tw_model* model = nullptr;
  tw_session* session = nullptr;
  EXPECT_EQ(tw_model_open(FORMAT2_LIBRARY, &model), TW_OK) << tw_last_error();
  EXPECT_EQ(tw_session_create(model, 1, &session), TW_OK);
  tw_model_close(model);
  return {session, tw_session_destroy};
}

std::optional<std::int32_t> append(const OwnedSession& session, std::int32_t x) {
  std::int32_t sum = 0;
  const DLTensor input{&x, {kDLCPU, 0}, 0, {kDLInt, 32, 1}};
  const DLTensor output{&sum, {kDLCPU, 0}, 0, {kDLInt, 32, 1}};
  if (tw_session_run(session.get(), &input, 1, &output, 1) != TW_OK) return std::nullopt;
  return sum;
}

TEST(State, GrowsFromItsInitialValueUntilItIsReset) {
  const OwnedSession session = open_session();
  for (int x = 1; x <= 100; ++x) ASSERT_EQ(append(session, x), 14 + x * (x + 1) / 2);
  ASSERT_EQ(tw_session_reset(session.get()), TW_OK);
  EXPECT_EQ(append(session, 1), 15);
}

TEST(State, IsAsItWasAfterAFailedRun) {
  const OwnedSession session = open_session();
  EXPECT_EQ(append(session, -1), std::nullopt);
  EXPECT_EQ(append(session, 1), 15);
  EXPECT_EQ(append(session, -1), std::nullopt);
  EXPECT_EQ(append(session, 2), 17);
}

TEST(State, ACopyGoesItsOwnWayAndOutlivesTheOriginal) {
  OwnedSession session = open_session();
  EXPECT_EQ(append(session, 1), 15);
  tw_session* copy = nullptr;
  ASSERT_EQ(tw_session_copy(session.get(), &copy), TW_OK);
  const OwnedSession branch(copy, tw_session_destroy);
  EXPECT_EQ(append(session, 100), 115);
  session.reset();
  EXPECT_EQ(append(branch, 2), 17);
}

TEST(State, MetadataWhoseStartDoesNotFitIsRefused) {
  const auto reread = [](const std::vector<Dim>& start) {
    return parse_metadata(serialize({.state = {{{"h", DType::Int8, {3}}, start}}}));
  };
  EXPECT_EQ(reread({3}).state.at(0).name, "h");
  EXPECT_THROW(reread({2}), InvalidModel);
  EXPECT_THROW(reread({3, 1}), InvalidModel);
  EXPECT_THROW(reread({"unknown"}), InvalidModel);
}

}  // namespace
}  // namespace tw::testing
