// Updates, tables, scalars, tuples and histograms, by their names in C++ and through the C API.
#include <gmock/gmock.h>

#include <array>

#include "common/scratch.h"
#include "tilewright/build.h"
#include "tilewright/builder.h"
#include "tilewright/runtime.h"

namespace tw::testing {
namespace {

using ::testing::ElementsAre;

template <class T>
std::vector<T> elements(const Array& array) {
  return {array.data<T>(), array.data<T>() + array.size()};
}

/// Adds a table to one row of "X", in two results.
Model row_adder() {
  std::array<float, 2> steps{10, 20};
  const Tensor table = te::constant({DType::Float32, {2}, steps.data()});
  const Tensor x = te::placeholder({3, 2}, DType::Float32, "X");
  const te::Parameter row = te::scalar("row", DType::Int64);
  te::Builder b({2});
  const Expr j = b.axes()[0];
  const Tensor y = b.update(x);
  b.store(y, {row, j}, y(row, j) + table(j));
  b.store(b.output({3, 2}, DType::Float32), {row, j}, table(j));
  return build(auto_schedule({x, row}, b.finish()));
}

TEST(KernelWriting, TheCApiUpdatesInPlaceAndKeepsWhatIsNotWritten) {
  const Scratch folder;
  row_adder().save(folder.path("update.so"));
  tw_model* model = nullptr;
  tw_session* session = nullptr;
  ASSERT_EQ(tw_model_open(folder.path("update.so").c_str(), &model), TW_OK);
  ASSERT_EQ(tw_session_create(model, 1, &session), TW_OK);
  tw_model_close(model);
  std::array<float, 6> x{1, 2, 3, 4, 5, 6};
  std::array<float, 6> other{};
  std::array<std::int64_t, 2> shape{3, 2};
  std::int64_t row = 1;
  const DLTensor matrix{x.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data()};
  const std::array inputs{matrix, DLTensor{&row, {kDLCPU, 0}, 0, {kDLInt, 64, 1}}};
  std::array outputs{matrix, matrix};
  const auto run = [&] { return tw_session_run(session, inputs.data(), 2, outputs.data(), 2); };

  outputs[1].data = other.data();
  EXPECT_EQ(run(), TW_OK);
  EXPECT_THAT(x, ElementsAre(1, 2, 13, 24, 5, 6));

  std::swap(outputs[0], outputs[1]);
  EXPECT_EQ(run(), TW_OK);
  EXPECT_THAT(x, ElementsAre(1, 2, 10, 20, 5, 6));
  EXPECT_THAT(other, ElementsAre(1, 2, 23, 44, 5, 6));

  std::array<std::int64_t, 2> transposed{1, 3};
  outputs[1].strides = transposed.data();
  outputs[0] = outputs[1];
  EXPECT_EQ(run(), TW_INVALID_INPUT);
  EXPECT_THAT(tw_last_error(), ::testing::HasSubstr("overlaps that of another output"));
  tw_session_destroy(session);
}

TEST(KernelWriting, AVariantThatNeedsTheOldTensorKeepsIt) {
  const Expr rows = te::var("rows");
  const Tensor x = te::placeholder({rows, 3}, DType::Int32, "X");
  const Tensor reversed = te::compute({3}, [&](const Indices& i) { return x(0, 2 - i[0]); });
  te::Builder b({});
  const Tensor y = b.update(x);
  b.loop(3, [&](const Expr& j) { b.store(y, {0, j}, reversed(j)); });
  Schedule schedule({x}, b.finish());
  Schedule inlined = schedule;
  inlined.compute_inline(reversed);
  schedule.specialize(rows > 1, inlined);
  std::array<std::int32_t, 6> values{1, 2, 3, 4, 5, 6};
  const Array array(DType::Int32, {2, 3}, values.data());
  build(schedule).run({{"X", array}}, {&array, 1});
  EXPECT_THAT(values, ElementsAre(3, 2, 1, 4, 5, 6));
}

TEST(KernelWriting, ATupleFindsTheFullestBinOfAHistogram) {
  std::array<std::int32_t, 7> values{3, 1, 3, 9, 0, 3, 1};
  const Tensor x = te::placeholder({7}, DType::Int32, "X");
  const Tensor counts = te::histogram(x, 4);
  const Expr k = te::reduce_axis(4);
  const auto fuller = [](const te::Tuple& a, const te::Tuple& b) {
    return te::Tuple{select(a[1] > b[1], a[0], b[0]), max(a[1], b[1])};
  };
  const std::vector<Tensor> fullest = te::compute_tuple(
      {}, [&](const Indices&) { return te::reduce_tuple({k, counts(k)}, {k}, fuller, {0, -1}); });
  const std::vector<Array> results = build(auto_schedule({x}, {counts, fullest[0], fullest[1]}))
                                         .run({{"X", {DType::Int32, {7}, values.data()}}});
  EXPECT_THAT(elements<std::int64_t>(results[0]), ElementsAre(1, 2, 0, 3));
  EXPECT_THAT(elements<std::int64_t>(results[1]), ElementsAre(3));
  EXPECT_THAT(elements<std::int64_t>(results[2]), ElementsAre(3));
}

}  // namespace
}  // namespace tw::testing
