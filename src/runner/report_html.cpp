#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "runner/reports.h"
#include "support/text.h"

namespace tw::runner {
namespace {

constexpr std::string_view style = R"(
:root { color-scheme: light dark; --faint: #8884; --quiet: color-mix(in srgb, CanvasText 62%, Canvas) }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1120px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin: 1.6em 0 .3em }
p { color: var(--quiet); margin: .3em 0; overflow-wrap: anywhere }
b { color: CanvasText }
svg { width: 100%; font-size: 13px }
text { fill: var(--quiet) }
.grid { stroke: var(--faint) }
.roof { fill: none; stroke: CanvasText; stroke-width: 2 }
circle { fill-opacity: .6; stroke: Canvas }
circle:hover { fill-opacity: 1 }
ul { list-style: none; padding: 0; margin: 0; display: flex; flex-wrap: wrap; gap: .2em 1.5em }
i { display: inline-block; width: .75em; height: .75em; border-radius: 50%; margin-right: .4em }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25em .55em; border-bottom: 1px solid var(--faint); text-align: right;
  white-space: nowrap; vertical-align: top }
:is(th, td):nth-child(n+8) { text-align: left }
td:nth-child(8) { max-width: 24em; overflow: hidden; text-overflow: ellipsis }
td:last-child { color: var(--quiet); font-size: .9em; white-space: normal; overflow-wrap: anywhere;
  min-width: 12em }
tr:target { background: #fc04 }
)";

// Distinct to readers with any common colour blindness. The last serves all minor implementations.
constexpr std::array palette{"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                             "#d55e00", "#56b4e9", "#999999"};

std::string escape(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    const bool special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    result += special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return result;
}

/// The implementations, by their share of the time, each with a colour.
class Legend {
 public:
  explicit Legend(const ProfileReport& report) {
    std::map<std::string, double> shares;
    for (const KernelProfile& kernel : report.profile.kernels)
      shares[kernel.implementation] += kernel.share;
    entries_.assign(shares.begin(), shares.end());
    std::ranges::stable_sort(entries_, std::greater(), &Entry::second);
  }

  const char* colour(const std::string& implementation) const {
    const std::size_t rank =
        std::ranges::find(entries_, implementation, &Entry::first) - entries_.begin();
    return palette[std::min(rank, palette.size() - 1)];
  }

  std::string label(const std::string& implementation) const {
    return fmt::format(R"(<i style="background:{}"></i>{})", colour(implementation),
                       escape(implementation));
  }

  std::string html() const {
    std::string items;
    for (const auto& [name, share] : entries_)
      items += fmt::format("<li>{} {:.0f}%</li>", label(name), 100 * share);
    return "<ul>" + items + "</ul>\n";
  }

 private:
  using Entry = std::pair<std::string, double>;
  std::vector<Entry> entries_;
};

/// A logarithmic axis from `low` to `high`, drawn from pixel `start` to pixel `stop`.
struct Axis {
  double start, stop, low, high;

  void include(double value) {
    constexpr double margin = 1.5;
    low = std::min(low, value / margin);
    high = std::max(high, value * margin);
  }

  double operator()(double value) const {
    return start + (stop - start) * std::log(value / low) / std::log(high / low);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (auto power = static_cast<int>(std::floor(std::log10(low))); power <= std::log10(high);
         ++power) {
      for (const int digit : {1, 2, 5}) {
        const double value = digit * std::pow(10, power);
        if (value >= low && value <= high && (digit == 1 || high / low < 1e4))
          values.push_back(value);
      }
    }
    return values;
  }
};

std::string grid(const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : x.ticks()) {
    svg += fmt::format(R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" )"
                       R"(text-anchor="middle">{4:g}</text>)",
                       x(tick), y.start, y.stop, y.start + 18, tick);
  }
  for (const double tick : y.ticks()) {
    svg +=
        fmt::format(R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" )"
                    R"(text-anchor="end">{4:g}</text>)",
                    y(tick), x.start, x.stop, x.start - 8, tick);
  }
  return svg +
         fmt::format(
             R"(<text x="{}" y="{}" text-anchor="middle">FLOP per byte</text>)"
             R"svg(<text transform="translate(14 {}) rotate(-90)" text-anchor="middle">GFLOP/s</text>)svg",
             (x.start + x.stop) / 2, y.start + 40, (y.start + y.stop) / 2);
}

std::string roof(const Axis& x, const Axis& y, const Peak& peak) {
  const double bandwidth = peak.gigabytes_per_second;
  const double left = std::max(x.low, y.low / bandwidth);
  const double ridge = peak.gflops / bandwidth;
  const double degrees =
      std::atan2(y(peak.gflops) - y(left * bandwidth), x(ridge) - x(left)) * 180 / M_PI;
  return fmt::format(
      R"(<path class="roof" d="M{0:.1f} {1:.1f}L{2:.1f} {3:.1f}H{4}"/>)"
      R"(<text x="{4}" y="{3:.1f}" dy="-8" text-anchor="end">peak {5:.0f} GFLOP/s</text>)"
      R"svg(<text transform="translate({0:.1f} {1:.1f}) rotate({6:.1f})" x="24" y="-8">)svg"
      "main memory {7:.0f} GB/s</text>\n",
      x(left), y(left * bandwidth), x(ridge), y(peak.gflops), x.stop, peak.gflops, degrees,
      bandwidth);
}

std::string roofline(const ProfileReport& report, const Legend& legend) {
  const auto intensity = [](const KernelProfile& kernel) {
    return static_cast<double>(kernel.flops) / static_cast<double>(kernel.bytes);
  };
  const double ridge = report.peak.gflops / report.peak.gigabytes_per_second;
  Axis x{64, 1110, ridge / 8, ridge * 8};
  Axis y{400, 10, report.peak.gflops / 10, report.peak.gflops * 1.8};
  std::vector<std::size_t> shown;
  for (const std::size_t index : report.by_time()) {
    const KernelProfile& kernel = report.profile.kernels[index];
    if (kernel.flops <= 0 || kernel.bytes <= 0 || kernel.ms <= 0) continue;
    shown.push_back(index);
    x.include(intensity(kernel));
    y.include(giga_rate(kernel.flops, kernel.ms));
  }
  std::string svg = grid(x, y) + roof(x, y, report.peak);
  for (const std::size_t index : shown) {
    const KernelProfile& kernel = report.profile.kernels[index];
    const double gflops = giga_rate(kernel.flops, kernel.ms);
    svg += fmt::format(
        R"(<a href="#k{}"><circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}" fill="{}">)"
        "<title>{}: {:.3f} ms, {:.1f} GFLOP/s</title></circle></a>\n",
        index, x(intensity(kernel)), y(gflops), std::clamp(50 * std::sqrt(kernel.share), 3.0, 24.0),
        legend.colour(kernel.implementation), escape(kernel.name), kernel.ms, gflops);
  }
  return R"(<svg viewBox="0 0 1120 450" role="img" aria-label="Roofline plot">)" + svg + "</svg>\n";
}

std::string table(const ProfileReport& report, const Legend& legend) {
  std::string rows;
  for (const std::size_t index : report.by_time()) {
    const KernelProfile& kernel = report.profile.kernels[index];
    const double gflops = giga_rate(kernel.flops, kernel.ms);
    rows += fmt::format(R"(<tr id="k{0}"><td>{0}<td>{1:.3f}<td>{2:.1f}%<td>{3:.1f}<td>{4:.0f}%)"
                        "<td>{5}<td>{6:.1f}<td>{7}<td>{8}<td>{9}\n",
                        index, kernel.ms, 100 * kernel.share, gflops,
                        100 * gflops / report.peak.gflops, bytes_label(kernel.bytes),
                        giga_rate(kernel.bytes, kernel.ms), escape(kernel.name),
                        legend.label(kernel.implementation), escape(join(kernel.nodes)));
  }
  return "<table><tr><th>#<th>ms<th>share<th>GFLOP/s<th>of peak<th>bytes<th>GB/s<th>kernel"
         "<th>implementation<th>nodes\n" +
         rows + "</table>\n";
}

}  // namespace

std::string profile_html(const ProfileReport& report) {
  const Legend legend(report);
  const Subject& subject = report.subject;
  return fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Profile of {0}</title>
<style>{1}</style>
<h1>{0}</h1>
<p><b>{2:.3f} ms</b> in {3} kernels on {4} thread{5}, for {6}</p>
<p>{7}</p>
<h2>Roofline</h2>
<p>Each dot is a kernel that does arithmetic, with an area that follows its time. Both limits were
measured in this run. A kernel whose data stays in cache can lie above the slope.</p>
{8}{9}<h2>Kernels, slowest first</h2>
{10}</html>
)",
                     escape(subject.model), style, report.total_ms(), report.profile.kernels.size(),
                     subject.threads, subject.threads == 1 ? "" : "s",
                     escape(describe(subject.inputs)), escape(subject.target),
                     roofline(report, legend), legend.html(), table(report, legend));
}

}  // namespace tw::runner
