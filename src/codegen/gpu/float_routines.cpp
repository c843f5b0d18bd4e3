#include "codegen/gpu/float_routines.h"

#include <array>

namespace tw::gpu {
namespace {

constexpr std::string_view constants = R"(#define F64_SIGN 0x8000000000000000ul
#define F64_INFINITY 0x7ff0000000000000ul
#define F64_NAN 0x7ff8000000000000ul
#define F64_ONE 0x3ff0000000000000ul
#define F64_HALF 0x3fe0000000000000ul
#define F64_LN2_HIGH 0x3fe62e42fee00000ul
#define F64_LN2_LOW 0x3dea39ef35793c76ul
)";

/// Each calls only earlier ones. A finite number is `f64_mantissa`, of 53 bits, times 2 to the
/// `f64_exponent`. Wherever bits are shifted out, the lowest that stays tells whether any was set.
constexpr auto routines = std::to_array<std::string_view>({
    R"(ulong f64_fabs(ulong x) { return x & ~F64_SIGN; })",
    R"(bool f64_is_nan(ulong x) { return f64_fabs(x) > F64_INFINITY; })",
    R"(bool f64_is_special(ulong x) { return f64_fabs(x) - 1 >= F64_INFINITY - 1; })",
    R"(long f64_order(ulong x) { return x >> 63 ? -(long)f64_fabs(x) : (long)x; })",
    R"(bool f64_equal(ulong x, ulong y) { return !f64_is_nan(x) && f64_order(x) == f64_order(y); })",
    R"(bool f64_less(ulong x, ulong y) {
  return !f64_is_nan(x) && !f64_is_nan(y) && f64_order(x) < f64_order(y);
})",
    R"(ulong f64_min(ulong x, ulong y) { return f64_less(x, y) || f64_is_nan(x) ? x : y; })",
    R"(ulong f64_max(ulong x, ulong y) { return f64_less(y, x) || f64_is_nan(x) ? x : y; })",
    R"(int f64_exponent(ulong x) {
  const int field = (int)(x >> 52) & 0x7ff;
  return field != 0 ? field - 1075 : -1063 - (int)clz(f64_fabs(x));
})",
    R"(ulong f64_mantissa(ulong x) {
  if ((x & F64_INFINITY) == 0) return f64_fabs(x) << (clz(f64_fabs(x)) - 11);
  return (x & 0xffffffffffffful) | 1ul << 52;
})",
    R"(ulong shift_sticky(ulong m, int by) {
  return by > 63 ? (ulong)(m != 0) : m >> by | (ulong)((m & ((1ul << by) - 1)) != 0);
})",
    R"(ulong round_float(ulong m, int exponent, int bits, int bias) {
  if (m == 0) return 0;
  const int zeros = (int)clz(m), field = exponent - zeros + 63 + bias;
  if (field > 2 * bias) return (ulong)(2 * bias + 1) << bits;
  m = shift_sticky(m << zeros, max(1 - field, 0));
  const ulong kept = m >> (63 - bits), rest = m << (bits + 1);
  return ((ulong)max(field - 1, 0) << bits) + kept + (ulong)((rest | (kept & 1)) > F64_SIGN);
})",
    R"(ulong f64_pack(ulong sign, ulong m, int exponent) {
  return (sign & F64_SIGN) | round_float(m, exponent, 52, 1023);
})",
    R"(float f32_pack(ulong sign, ulong m, int exponent) {
  return as_float((uint)(sign >> 63) << 31 | (uint)round_float(m, exponent, 23, 127));
})",
    R"(ulong f64_from_unsigned(ulong n) { return f64_pack(0, n, 0); })",
    R"(ulong f64_from_signed(long n) {
  return f64_pack((ulong)n, n < 0 ? 0 - (ulong)n : (ulong)n, 0);
})",
    R"(ulong f64_from_f32(float x) {
  const ulong sign = (ulong)as_uint(x) << 32, fraction = as_uint(x) & 0x7fffff;
  const int field = (int)(as_uint(x) >> 23) & 0xff;
  if (field == 0xff) return (sign & F64_SIGN) | (fraction != 0 ? F64_NAN : F64_INFINITY);
  return f64_pack(sign, field != 0 ? fraction | 1 << 23 : fraction, max(field, 1) - 150);
})",
    R"(float f64_to_f32(ulong x) {
  return f64_is_nan(x) ? as_float(0x7fc00000u) : f32_pack(x, f64_mantissa(x), f64_exponent(x));
})",
    R"(ulong f64_to_integer(ulong x) {
  const int exponent = clamp(f64_exponent(x), -63, 63);
  const ulong size = exponent < 0 ? f64_mantissa(x) >> -exponent : f64_mantissa(x) << exponent;
  return x >> 63 ? 0 - size : size;
})",
    R"(ulong f64_add(ulong x, ulong y) {
  const ulong large = f64_fabs(x) < f64_fabs(y) ? y : x, small = x ^ y ^ large;
  if (f64_fabs(large) >= F64_INFINITY) return (x ^ y) == F64_SIGN ? F64_NAN : large;
  const int exponent = f64_exponent(large);
  const ulong a = f64_mantissa(large) << 9;
  const ulong b = shift_sticky(f64_mantissa(small) << 9, exponent - f64_exponent(small));
  const ulong sum = (x ^ y) >> 63 ? a - b : a + b;
  return f64_pack(sum == 0 ? x & y : large, sum, exponent - 9);
})",
    R"(ulong f64_subtract(ulong x, ulong y) { return f64_add(x, y ^ F64_SIGN); })",
    R"(ulong f64_multiply(ulong x, ulong y) {
  if (max(f64_fabs(x), f64_fabs(y)) >= F64_INFINITY) {
    if (f64_is_nan(x) || f64_is_nan(y) || min(f64_fabs(x), f64_fabs(y)) == 0) return F64_NAN;
    return ((x ^ y) & F64_SIGN) | F64_INFINITY;
  }
  const ulong a = f64_mantissa(x) << 11, b = f64_mantissa(y) << 11;
  return f64_pack(x ^ y, mul_hi(a, b) | (ulong)(a * b != 0), f64_exponent(x) + f64_exponent(y) + 42);
})",
    R"(ulong f64_divide(ulong x, ulong y) {
  if (f64_is_special(y)) return f64_multiply(x, f64_is_nan(y) ? y : y ^ F64_INFINITY);
  if (f64_is_special(x)) return f64_multiply(x, y);
  const ulong divisor = f64_mantissa(y);
  ulong rest = f64_mantissa(x), quotient = 0;
  for (int i = 0; i < 58; ++i) {
    const ulong digit = (ulong)(rest >= divisor);
    quotient = 2 * quotient + digit;
    rest = 2 * (rest - digit * divisor);
  }
  return f64_pack(x ^ y, quotient | (ulong)(rest != 0), f64_exponent(x) - f64_exponent(y) - 57);
})",
    R"(float f32_divide(float single_x, float single_y) {
  const ulong x = f64_from_f32(single_x), y = f64_from_f32(single_y);
  if (f64_is_special(x) || f64_is_special(y)) return f64_to_f32(f64_divide(x, y));
  const ulong a = f64_mantissa(x) << 10, b = f64_mantissa(y) >> 29, quotient = a / b;
  return f32_pack(x ^ y, quotient | (ulong)(quotient * b != a), f64_exponent(x) - f64_exponent(y) - 39);
})",
    R"(ulong f64_sqrt(ulong x) {
  if (f64_less(x, 0)) return F64_NAN;
  if (f64_is_special(x)) return x;
  const int odd = f64_exponent(x) & 1;
  ulong digits = f64_mantissa(x) << (10 + odd), rest = 0, root = 0;
  for (int i = 0; i < 58; ++i, digits <<= 2) {
    rest = rest << 2 | digits >> 62;
    const ulong digit = (ulong)(rest > 4 * root);
    rest -= digit * (4 * root + 1);
    root = 2 * root + digit;
  }
  return f64_pack(0, root | (ulong)(rest != 0), (f64_exponent(x) - odd - 62) >> 1);
})",
    R"(float f32_sqrt(float x) { return f64_to_f32(f64_sqrt(f64_from_f32(x))); })",
    R"(ulong f64_trunc(ulong x) {
  const int cut = -f64_exponent(x);
  return cut <= 0 ? x : cut > 52 ? x & F64_SIGN : x >> cut << cut;
})",
    R"(ulong f64_floor(ulong x) {
  return f64_less(x, f64_trunc(x)) ? f64_subtract(f64_trunc(x), F64_ONE) : f64_trunc(x);
})",
    R"(ulong f64_ceil(ulong x) { return f64_floor(x ^ F64_SIGN) ^ F64_SIGN; })",
    R"(ulong f64_rint(ulong x) {
  const ulong shifter = 0x4330000000000000ul;
  if (f64_exponent(x) >= 0) return x;
  return f64_subtract(f64_add(f64_fabs(x), shifter), shifter) | (x & F64_SIGN);
})",
    // Taylor's series are scaled to whole coefficients, which leaves one division.
    R"(ulong f64_exp(ulong x) {
  if (f64_exponent(x) > -43) return f64_is_nan(x) ? x : x >> 63 ? 0 : F64_INFINITY;
  const ulong n = f64_rint(f64_multiply(x, 0x3ff71547652b82feul));
  const ulong rest =
      f64_subtract(f64_subtract(x, f64_multiply(n, F64_LN2_HIGH)), f64_multiply(n, F64_LN2_LOW));
  ulong sum = F64_ONE, factor = 1;
  for (int k = 14; k > 0; --k) sum = f64_add(f64_multiply(sum, rest), f64_from_unsigned(factor *= k));
  sum = f64_divide(sum, f64_from_unsigned(factor));
  return f64_pack(0, f64_mantissa(sum), f64_exponent(sum) + (int)f64_to_integer(n));
})",
    R"(ulong f64_log(ulong x) {
  if (f64_less(x, 0)) return F64_NAN;
  if (f64_is_special(x)) return f64_fabs(x) == 0 ? F64_SIGN | F64_INFINITY : x;
  const int halved = f64_mantissa(x) > 0x16a09e667f3bcdul;
  const ulong m = f64_pack(0, f64_mantissa(x), -52 - halved);
  const ulong n = f64_from_signed(f64_exponent(x) + 52 + halved);
  const ulong s = f64_divide(f64_subtract(m, F64_ONE), f64_add(m, F64_ONE)), z = f64_multiply(s, s);
  const int common = 14549535;
  ulong sum = 0;
  for (int k = 21; k > 0; k -= 2) sum = f64_add(f64_multiply(sum, z), f64_from_unsigned(2 * common / k));
  sum = f64_multiply(s, f64_divide(sum, f64_from_unsigned(common)));
  return f64_add(f64_multiply(n, F64_LN2_HIGH), f64_add(f64_multiply(n, F64_LN2_LOW), sum));
})",
    // A power that can be exact is made of roots and products, since it may be cut to an integer.
    R"(ulong f64_pow(ulong x, ulong y) {
  if (f64_fabs(y) == 0 || x == F64_ONE) return F64_ONE;
  if (f64_is_nan(x) || f64_is_nan(y)) return F64_NAN;
  const bool is_whole = f64_trunc(y) == y;
  if (!is_whole && x >> 63 && !f64_is_special(x)) return F64_NAN;
  const ulong sign = is_whole && f64_exponent(y) <= 0 && (f64_to_integer(y) & 1) ? x & F64_SIGN : 0;
  ulong base = f64_fabs(x), count = f64_fabs(y), result = F64_ONE;
  if (base == F64_ONE) return sign | base;
  int roots = 0;
  for (; roots < 6 && f64_trunc(count) != count; ++roots) count = f64_add(count, count);
  if (f64_trunc(count) != count || f64_exponent(count) > -43)
    return sign | f64_exp(f64_multiply(y, f64_log(base)));
  for (; roots > 0; --roots) base = f64_sqrt(base);
  for (ulong n = f64_to_integer(count); n != 0; n >>= 1, base = f64_multiply(base, base)) {
    if (n & 1) result = f64_multiply(result, base);
  }
  return sign | (y >> 63 ? f64_divide(F64_ONE, result) : result);
})",
    R"(ulong f64_erf(ulong x) {
  if (f64_fabs(x) >= 0x4018000000000000ul) return f64_is_nan(x) ? x : (x & F64_SIGN) | F64_ONE;
  const ulong z = f64_multiply(x, x);
  ulong sum = x, term = x;
  for (int k = 3; f64_exponent(term) > f64_exponent(sum) - 56 && f64_fabs(term) != 0; k += 2) {
    term = f64_divide(f64_multiply(term, f64_add(z, z)), f64_from_unsigned(k));
    sum = f64_add(sum, term);
  }
  return f64_multiply(f64_multiply(f64_exp(z ^ F64_SIGN), 0x3ff20dd750429b6dul), sum);
})",
    // The bits of 1 / (2 pi), after 64 zeros, turn any angle into 128 bits of a turn.
    R"(ulong f64_turn_bits(int start) {
  const ulong bits[] = {0,
      0x28be60db9391054aul, 0x7f09d5f47d4d3770ul, 0x36d8a5664f10e410ul, 0x7f9458eaf7aef158ul,
      0x6dc91b8e909374b8ul, 0x01924bba82746487ul, 0x3f877ac72c4a69cful, 0xba208d7d4baed121ul,
      0x3a671c09ad17df90ul, 0x4e64758e60d4ce7dul, 0x272117e2ef7e4a0eul, 0xc7fe25fff7816603ul,
      0xfbcbc462d6829b47ul, 0xdb4d9fb3c9f2c26dul, 0xd3d18fd9a797fa8bul, 0x5d49eeb1faf97c5eul,
      0xcf41ce7de294a4baul, 0x9afed7ec47e35742ul, 0x1580cc11bf1edaeaul};
  return bits[start >> 6] << (start & 63) | bits[(start >> 6) + 1] >> 1 >> (63 - (start & 63));
})",
    R"(ulong f64_shifted_sine(ulong x, int quarters) {
  if (x >= F64_INFINITY) return F64_NAN;
  if (x > 0x3fe8000000000000ul) {
    const int start = f64_exponent(x) + 64;
    const ulong m = f64_mantissa(x), middle = f64_turn_bits(start + 64);
    const ulong low = m * middle + mul_hi(m, f64_turn_bits(start + 128));
    const ulong high = m * f64_turn_bits(start) + mul_hi(m, middle) + (ulong)(low < m * middle);
    quarters += (int)((high + (1ul << 61)) >> 62);
    const ulong sign = high << 2 & F64_SIGN, flip = sign != 0 ? ~0ul : 0;
    const ulong turns =
        f64_add(f64_pack(sign, (high ^ flip) << 2, -66), f64_pack(sign, low ^ flip, -128));
    x = f64_multiply(turns, 0x401921fb54442d18ul);
  }
  const ulong z = f64_multiply(x, x);
  ulong sum = F64_ONE, factor = 1;
  for (int k = 17 + (quarters & 1); k > 1; k -= 2)
    sum = f64_subtract(f64_from_unsigned(factor *= k * (k - 1)), f64_multiply(sum, z));
  sum = f64_divide(sum, f64_from_unsigned(factor));
  return (quarters & 1 ? sum : f64_multiply(sum, x)) ^ (quarters & 2 ? F64_SIGN : 0);
})",
    R"(ulong f64_sin(ulong x) { return f64_shifted_sine(f64_fabs(x), x >> 63 ? 2 : 0); })",
    R"(ulong f64_cos(ulong x) { return f64_shifted_sine(f64_fabs(x), 1); })",
    R"(ulong f64_tan(ulong x) { return f64_divide(f64_sin(x), f64_cos(x)); })",
    // Each of these two corrects for how its sum with 1 was rounded.
    R"(ulong f64_log1p(ulong x) {
  const ulong u = f64_add(x, F64_ONE);
  if (u == F64_ONE || x == F64_INFINITY) return x;
  return f64_multiply(f64_log(u), f64_divide(x, f64_subtract(u, F64_ONE)));
})",
    R"(ulong f64_expm1(ulong x) {
  const ulong u = f64_exp(x), less = f64_subtract(u, F64_ONE);
  if (u == F64_ONE) return x;
  return f64_fabs(x) >= F64_ONE ? less : f64_multiply(less, f64_divide(x, f64_log(u)));
})",
    R"(ulong f64_cosh(ulong x) {
  const ulong root = f64_exp(f64_multiply(f64_fabs(x), F64_HALF));
  return f64_add(f64_multiply(f64_multiply(root, F64_HALF), root),
                 f64_divide(F64_HALF, f64_multiply(root, root)));
})",
    R"(ulong f64_tanh(ulong x) {
  const ulong less = f64_expm1(f64_add(x, x) | F64_SIGN);
  return f64_fabs(f64_divide(less, f64_add(less, 0x4000000000000000ul))) | (x & F64_SIGN);
})",
    R"(ulong f64_sinh(ulong x) { return f64_multiply(f64_tanh(x), f64_cosh(x)); })",
    R"(ulong f64_secant_plus_one(ulong tangent) {
  return f64_add(f64_sqrt(f64_add(f64_multiply(tangent, tangent), F64_ONE)), F64_ONE);
})",
    // The angle is halved three times before its series.
    R"(ulong f64_atan(ulong x) {
  if (f64_exponent(x) < -82 || f64_is_nan(x)) return x;
  const bool is_steep = f64_fabs(x) > F64_ONE;
  ulong slope = is_steep ? f64_divide(F64_ONE, f64_fabs(x)) : f64_fabs(x), sum = 0;
  for (int i = 0; i < 3; ++i) slope = f64_divide(slope, f64_secant_plus_one(slope));
  const ulong z = f64_multiply(slope, slope);
  const int common = 765765;
  for (int k = 17; k > 0; k -= 2)
    sum = f64_subtract(f64_from_unsigned(8 * common / k), f64_multiply(sum, z));
  sum = f64_multiply(slope, f64_divide(sum, f64_from_unsigned(common)));
  return (is_steep ? f64_subtract(0x3ff921fb54442d18ul, sum) : sum) | (x & F64_SIGN);
})",
    R"(ulong f64_asin(ulong x) {
  const ulong square = f64_multiply(f64_subtract(F64_ONE, x), f64_add(F64_ONE, x));
  return f64_atan(f64_divide(x, f64_sqrt(square)));
})",
    R"(ulong f64_acos(ulong x) {
  const ulong part = f64_atan(f64_sqrt(f64_divide(f64_subtract(F64_ONE, x), f64_add(F64_ONE, x))));
  return f64_add(part, part);
})",
    R"(ulong f64_asinh(ulong x) {
  const ulong a = f64_fabs(x), sign = x & F64_SIGN;
  if (f64_exponent(a) > -22) return f64_add(f64_log(a), 0x3fe62e42fefa39eful) | sign;
  return f64_log1p(f64_add(a, f64_divide(f64_multiply(a, a), f64_secant_plus_one(a)))) | sign;
})",
    R"(ulong f64_acosh(ulong x) {
  if (f64_less(x, F64_ONE)) return F64_NAN;
  const ulong square = f64_multiply(f64_subtract(x, F64_ONE), f64_add(x, F64_ONE));
  return f64_asinh(f64_exponent(x) > -22 ? x : f64_sqrt(square));
})",
    R"(ulong f64_atanh(ulong x) {
  const ulong a = f64_fabs(x), ratio = f64_divide(f64_add(a, a), f64_subtract(F64_ONE, a));
  return f64_multiply(f64_log1p(ratio), F64_HALF) | (x & F64_SIGN);
})",
    R"(ulong f64_fmod(ulong x, ulong y) {
  if (f64_fabs(x) >= F64_INFINITY || f64_is_nan(y) || f64_fabs(y) == 0) return F64_NAN;
  if (f64_fabs(x) < f64_fabs(y)) return x;
  const ulong divisor = f64_mantissa(y);
  ulong rest = f64_mantissa(x) % divisor;
  for (int left = f64_exponent(x) - f64_exponent(y); left > 0; left -= 11)
    rest = (rest << min(left, 11)) % divisor;
  return f64_pack(x, rest, f64_exponent(y));
})",
});

}  // namespace

std::string float_routines_for(std::string_view code) {
  std::string text;
  for (std::size_t i = routines.size(); i-- > 0;) {
    const std::string_view routine = routines[i];
    const std::size_t start = routine.find(' ') + 1;
    const std::string_view call = routine.substr(start, routine.find('(') + 1 - start);
    if (code.find(call) != code.npos || text.find(call) != text.npos)
      text.insert(0, std::string(routine) + "\n");
  }
  return text.empty() ? text : std::string(constants) + text + "\n";
}

}  // namespace tw::gpu
