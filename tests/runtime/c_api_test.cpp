#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include "common/scratch.h"
#include "tilewright/runtime.h"

namespace tw::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr DLDevice host{kDLCPU, 0};
constexpr DLDataType float32{kDLFloat, 32, 1};

class CApi : public ::testing::Test {
 public:
  void SetUp() override {
    ASSERT_EQ(tw_model_open(FORMAT1_LIBRARY, &model), TW_OK) << tw_last_error();
    ASSERT_EQ(tw_session_create(model, 2, &session), TW_OK);
  }

  void TearDown() override {
    tw_session_destroy(session);
    tw_model_close(model);
  }

  tw_status run() { return tw_session_run(session, inputs.data(), 2, outputs.data(), 2); }

  tw_model* model = nullptr;
  tw_session* session = nullptr;
  std::int64_t length = 3;
  std::int64_t index = 1;
  std::array<float, 3> x{1, 2, 3};
  std::array<float, 3> twice{};
  float picked = 0;
  std::array<DLTensor, 2> inputs{
      {{x.data(), host, 1, float32, &length}, {&index, host, 0, {kDLInt, 64, 1}}}};
  std::array<DLTensor, 2> outputs{
      {{twice.data(), host, 1, float32, &length}, {&picked, host, 0, float32}}};
};

TEST_F(CApi, DescribesInputsAndOutputs) {
  EXPECT_EQ(tw_model_input_count(model), 2);
  EXPECT_EQ(tw_model_output_count(model), 2);
  const tw_tensor_info* info = nullptr;
  ASSERT_EQ(tw_model_output(model, 0, &info), TW_OK);
  EXPECT_STREQ(info->name, "twice");
  ASSERT_EQ(info->ndim, 1);
  EXPECT_EQ(info->shape[0], -1);
  EXPECT_STREQ(info->symbols[0], "n");
  EXPECT_EQ(tw_model_input(model, 2, &info), TW_INVALID_INPUT);
}

TEST_F(CApi, OpensARangeOfAFile) {
  const Scratch scratch;
  const std::string library = read_text(FORMAT1_LIBRARY);
  for (const std::int64_t offset : {0, 3, 65536}) {
    TearDown();
    const std::string path = scratch.write("package", std::string(offset, '.') + library + "end");
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    EXPECT_EQ(tw_model_open_fd(file, offset, std::ssize(library) + 4, &model), TW_INVALID_INPUT);
    EXPECT_EQ(tw_model_open_fd(file, offset + 1, std::ssize(library), &model), TW_INVALID_MODEL);
    ASSERT_EQ(tw_model_open_fd(file, offset, std::ssize(library), &model), TW_OK);
    EXPECT_EQ(close(file), 0);
    ASSERT_EQ(tw_session_create(model, 1, &session), TW_OK);
    twice = {};
    ASSERT_EQ(run(), TW_OK);
    EXPECT_THAT(twice, ElementsAre(2, 4, 6));
  }
}

TEST_F(CApi, OpensACopyOfBytes) {
  TearDown();
  EXPECT_EQ(tw_model_open_bytes(nullptr, 1, &model), TW_INVALID_INPUT);
  std::string library = read_text(FORMAT1_LIBRARY);
  ASSERT_EQ(tw_model_open_bytes(library.data(), library.size(), &model), TW_OK);
  std::ranges::fill(library, 0);
  EXPECT_STREQ(tw_model_target(model), "llvm");
  ASSERT_EQ(tw_session_create(model, 1, &session), TW_OK);
  ASSERT_EQ(run(), TW_OK);
  EXPECT_THAT(twice, ElementsAre(2, 4, 6));
}

TEST_F(CApi, ASessionOutlivesItsModel) {
  tw_model_close(model);
  model = nullptr;
  ASSERT_EQ(run(), TW_OK);
  EXPECT_THAT(twice, ElementsAre(2, 4, 6));
  EXPECT_EQ(picked, 2);
}

TEST_F(CApi, TheSessionsOwnOutputCanFeedItsNextRun) {
  for (int i = 0; i < 3; ++i) {
    ASSERT_EQ(tw_session_run(session, inputs.data(), 2, nullptr, 0), TW_OK);
    ASSERT_EQ(tw_session_output(session, 0, inputs.data()), TW_OK);
  }
  EXPECT_EQ(inputs[0].shape[0], 3);
  EXPECT_EQ(static_cast<float*>(inputs[0].data)[2], 24);
}

TEST_F(CApi, StridesAndOffsetsAreFollowedBothWays) {
  std::int64_t backwards = -1;
  inputs[0].strides = outputs[0].strides = &backwards;
  inputs[0].byte_offset = outputs[0].byte_offset = 2 * sizeof(float);
  index = 0;
  ASSERT_EQ(run(), TW_OK);
  EXPECT_THAT(twice, ElementsAre(2, 4, 6));
  EXPECT_EQ(picked, 3);
}

TEST_F(CApi, AnOutputMayOverwriteAnInput) {
  outputs[0].data = x.data();
  ASSERT_EQ(run(), TW_OK);
  EXPECT_THAT(x, ElementsAre(2, 4, 6));
  EXPECT_EQ(picked, 2);
}

TEST_F(CApi, AFailedRunSaysWhyAndLeavesTheSessionUsable) {
  index = 7;
  EXPECT_EQ(run(), TW_INVALID_INPUT);
  EXPECT_STREQ(tw_last_error(), "the index 7 is not under 3");
  index = 2;
  ASSERT_EQ(run(), TW_OK);
  EXPECT_EQ(picked, 3);
}

TEST_F(CApi, SeveralModelsAndManyCallersShareAProcess) {
  const auto serve = [&](int caller) {
    tw_model* own = nullptr;
    if (caller % 2 == 0) ASSERT_EQ(tw_model_open(FORMAT1_LIBRARY, &own), TW_OK);
    tw_session* mine = nullptr;
    ASSERT_EQ(tw_session_create(own ? own : model, 1 + caller % 3, &mine), TW_OK);
    tw_model_close(own);
    for (std::int64_t size = 2; size < 1000; size += 13) {
      std::vector<float> values(size, caller);
      std::array<DLTensor, 2> given{{{values.data(), host, 1, float32, &size}, inputs[1]}};
      DLTensor result;
      ASSERT_EQ(tw_session_run(mine, given.data(), 2, nullptr, 0), TW_OK);
      ASSERT_EQ(tw_session_output(mine, 0, &result), TW_OK);
      EXPECT_EQ(std::count(static_cast<float*>(result.data),
                           static_cast<float*>(result.data) + size, 2.0F * caller),
                size);
    }
    tw_session_destroy(mine);
  };
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 12; ++caller) callers.emplace_back(serve, caller);
}

TEST_F(CApi, WrongTensorsAreRefused) {
  const auto expect_refusal = [&](DLTensor& tensor, const DLTensor& wrong, const char* text) {
    const DLTensor right = tensor;
    tensor = wrong;
    EXPECT_EQ(run(), TW_INVALID_INPUT) << text;
    EXPECT_THAT(tw_last_error(), HasSubstr(text));
    tensor = right;
  };
  std::int64_t shorter = 2;
  expect_refusal(inputs[0], inputs[1], R"(input "x" is int64)");
  expect_refusal(inputs[0], outputs[1], R"(input "x" has shape [])");
  expect_refusal(inputs[0], {nullptr, host, 1, float32, &length}, "null");
  expect_refusal(inputs[0], {x.data(), {kDLCUDA, 0}, 1, float32, &length}, "not in host memory");
  expect_refusal(outputs[0], {twice.data(), host, 1, float32, &shorter}, "has shape [3]");
  expect_refusal(outputs[1], {twice.data(), host, 0, float32}, "overlaps");
  EXPECT_EQ(tw_session_run(session, inputs.data(), 1, nullptr, 0), TW_INVALID_INPUT);
}

TEST_F(CApi, EachKindOfMistakeHasItsStatus) {
  tw_model* other = model;
  EXPECT_EQ(tw_model_open("/proc/self/exe", &other), TW_INVALID_MODEL);
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(tw_model_open(nullptr, &other), TW_INVALID_INPUT);
  EXPECT_EQ(tw_session_run(nullptr, nullptr, 0, nullptr, 0), TW_INVALID_INPUT);
  EXPECT_EQ(tw_session_run(session, nullptr, 2, nullptr, 0), TW_INVALID_INPUT);
  tw_session* second = nullptr;
  EXPECT_EQ(tw_session_create(model, -1, &second), TW_INVALID_INPUT);
}

}  // namespace
}  // namespace tw::testing
