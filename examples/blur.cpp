// A 3x3 box blur under a schedule written by hand, and under the default.
#include <tilewright/build.h>

#include <cstdint>
#include <iostream>
#include <random>

namespace {

constexpr std::int64_t height = 2560;
constexpr std::int64_t width = 1920;

tw::Schedule by_hand(const tw::Tensor& image, const tw::Tensor& sums, const tw::Tensor& blurred) {
  tw::Schedule s({image}, {blurred});
  const std::vector<tw::Loop> loops = s.get_loops(blurred);
  const auto [strip, row] = s.split(loops[0], 32);
  const auto [vector, lane] = s.split(loops[1], 16);
  // One vector of sums stays in a register until it is divided and stored.
  s.compute_at(sums, vector);
  const std::vector<tw::Loop> inner = s.get_loops(sums);
  s.unroll(s.fuse({inner.end() - 2, inner.end()}));
  s.vectorize(inner.end()[-3]);
  s.vectorize(lane);
  s.parallel(strip);
  return s;
}

bool is_blur_of(const tw::Array& result, const tw::Array& image) {
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      int sum = 0;
      for (int tap = 0; tap < 9; ++tap) {
        sum += image.data<std::uint16_t>()[(y + tap / 3) * (width + 2) + x + tap % 3];
      }
      if (result.data<std::uint16_t>()[y * width + x] != sum / 9) return false;
    }
  }
  return true;
}

}  // namespace

int main() {
  namespace te = tw::te;
  const tw::Tensor image = te::placeholder({height + 8, width + 2}, tw::DType::UInt16, "image");
  const tw::Expr r = te::reduce_axis(3);
  const tw::Expr c = te::reduce_axis(3);
  const tw::Tensor sums = te::compute(
      {height, width},
      [&](const tw::Indices& i) { return te::sum(image(i[0] + r, i[1] + c), {r, c}); }, "sums");
  const tw::Tensor blurred =
      te::compute(sums.shape(), [&](const tw::Indices& i) { return sums(i) / 9; }, "blurred");

  const tw::Array pixels(tw::DType::UInt16, {height + 8, width + 2});
  std::minstd_rand random;
  for (std::int64_t i = 0; i < pixels.size(); ++i)
    pixels.data<std::uint16_t>()[i] = random() % 4096;

  for (const auto& [name, schedule] : {std::pair{"by hand", by_hand(image, sums, blurred)},
                                       {"default", tw::auto_schedule({image}, {blurred})}}) {
    const tw::Model model = tw::build(schedule);
    if (!is_blur_of(model.run({{"image", pixels}})[0], pixels)) return 1;
    std::cout << name << ": " << model.benchmark().min_ms << " ms\n";
  }
}
