// What fmt's headers leave to its library. With FMT_HEADER_ONLY, every file would compile it again.
#include <fmt/format-inl.h>

namespace detail = fmt::detail;

template detail::dragonbox::decimal_fp<float> detail::dragonbox::to_decimal(float) noexcept;
template detail::dragonbox::decimal_fp<double> detail::dragonbox::to_decimal(double) noexcept;
template detail::thousands_sep_result<char> detail::thousands_sep_impl(detail::locale_ref);
template char detail::decimal_point_impl(detail::locale_ref);
