#include <cmath>

#include "common/throws.h"
#include "support/dtype.h"
#include "support/suggest.h"
#include "support/text.h"

namespace tw::testing {
namespace {

TEST(Halves, KnownBitsHaveTheirValues) {
  EXPECT_EQ(half_to_float(DType::Float16, 0xC100), -2.5F);
  EXPECT_EQ(half_to_float(DType::Float16, 0x7BFF), 65504);
  EXPECT_EQ(half_to_float(DType::Float16, 0x0001), std::ldexp(1.0F, -24));
  EXPECT_EQ(half_to_float(DType::BFloat16, 0x4049), 3.140625F);
  EXPECT_EQ(float_to_half(DType::Float16, 65520), 0x7C00);
}

TEST(Halves, EveryValueRoundsToTheNearestAndTiesToEven) {
  for (const DType type : {DType::Float16, DType::BFloat16}) {
    for (std::uint16_t bits = 0; std::isfinite(half_to_float(type, bits + 1)); ++bits) {
      const float low = half_to_float(type, bits);
      const float high = half_to_float(type, bits + 1);
      const float middle = low + (high - low) / 2;
      ASSERT_EQ(float_to_half(type, -low), bits | 0x8000);
      ASSERT_EQ(float_to_half(type, std::nextafter(middle, low)), bits);
      ASSERT_EQ(float_to_half(type, middle), bits + bits % 2);
      ASSERT_EQ(float_to_half(type, std::nextafter(middle, high)), bits + 1);
    }
    EXPECT_TRUE(std::isnan(half_to_float(type, float_to_half(type, NAN))));
  }
}

TEST(Array, ImpossibleSizesAreRefused) {
  EXPECT_ERROR(Array(DType::Float32, {2, -1}), InvalidInput, "negative size -1");
  EXPECT_ERROR(Array(DType::Float32, {1L << 31, 1L << 31}), InvalidInput, "more than 2^63 bytes");
  EXPECT_ERROR(Array(DType::UInt8, {1L << 62}), InvalidInput, "cannot allocate");
}

TEST(Text, OnlyControlCharactersAndStrayBytesAreEscaped) {
  EXPECT_EQ(printable("слой\n\x1b[0m\xff"), R"(слой\x0a\x1b[0m\xff)");
  EXPECT_FALSE(is_utf8("\xc0\x80"));      // Overlong.
  EXPECT_FALSE(is_utf8("\xed\xa0\x80"));  // A surrogate.
}

TEST(Suggest, TheNearestNameIsOffered) {
  const std::vector<std::string> known{"input_ids", "attention_mask"};
  EXPECT_EQ(did_you_mean("Atention_Mask", known), R"(; did you mean "attention_mask"?)");
  EXPECT_EQ(did_you_mean("x", {}), "");
}

}  // namespace
}  // namespace tw::testing
