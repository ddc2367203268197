// fmt as a static library, which conda-forge does not have. As a header alone it doubles the build's time.
#include <fmt/format-inl.h>

template std::locale fmt::locale_ref::get<std::locale>() const;

namespace fmt::detail {

template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;

}  // namespace fmt::detail
