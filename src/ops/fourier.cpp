// The discrete Fourier transform of any length, in time n log n.
#include "ops/fourier.h"

#include <numbers>

#include "ops/family.h"
#include "ops/ranking.h"

namespace tw {
namespace {

/// So many passes make the spectra as long as a strip of lanes.
constexpr std::int64_t early_passes = 4;

/// Keeps arrays whose length is a power of two from meeting in the same sets of the cache.
constexpr std::int64_t row_gap = 80;

struct Complex {
  Expr real, imaginary;

  Complex operator+(const Complex& z) const { return {real + z.real, imaginary + z.imaginary}; }
  Complex operator-(const Complex& z) const { return {real - z.real, imaginary - z.imaginary}; }
  Complex operator*(const Complex& z) const {
    return {real * z.real - imaginary * z.imaginary, real * z.imaginary + imaginary * z.real};
  }
  Complex conjugate() const { return {real, -imaginary}; }
};

using Points = std::function<Complex(const Expr&)>;

/// Complex numbers lie in tensors of the shape [rows, 2, length].
Complex read(const Tensor& rows, const Expr& row, const Expr& at) {
  return {rows(row, 0, at), rows(row, 1, at)};
}

void write(te::Builder& builder, const Tensor& rows, const Expr& row, const Expr& at,
           const Complex& z) {
  builder.store(rows, {row, 0, at}, z.real);
  builder.store(rows, {row, 1, at}, z.imaginary);
}

/// exp(-i pi numerator / denominator)
Complex half_turns(DType type, const Expr& numerator, const Expr& denominator) {
  const Expr angle = cast(type, numerator) / cast(type, denominator) * -std::numbers::pi;
  return {cos(angle), sin(angle)};
}

Expr power_of_two(const Expr& exponent) { return integer(DType::Int64, 1) << exponent; }

/// The exponent of the first power of two that is at least `size`.
Expr exponent_for(const Expr& size) {
  constexpr int largest = 40;
  Expr exponent = 0;
  for (int i = 0; i < largest; ++i)
    exponent = exponent + cast(DType::Int64, size > (std::int64_t{1} << i));
  return exponent;
}

/// The rows of the tables that all signals share.
constexpr int twiddle_row = 0, chirp_row = 1, filter_row = 2, table_rows = 3;

/// A length that is no power of two becomes a convolution with a chirp, by Bluestein's identity,
/// and that is done with transforms whose size is one.
struct Sizes {
  Expr length;
  Expr is_chirped;  ///< 0 or 1. It counts the turns of loops, since PoCL needs barriers untested.
  Expr passes, size;

  Sizes(const Expr& n, const ExprFunction& keep)
      : length(n),
        is_chirped(keep(cast(DType::Int64, (n & (n - 1)) != 0))),
        passes(keep(exponent_for(n + is_chirped * (n - 1)))),
        size(keep(power_of_two(passes))) {}

  Sizes(const Expr& n, te::Builder& builder)
      : Sizes(n,
              [&](const Expr& value) { return as_integer(value) ? value : builder.let(value); }) {}

  Expr capacity() const { return (as_integer(size) ? size : 4 * length) + row_gap; }
};

/// Stockham's transform of `Sizes::size` points, between the two rows of a work area.
class Transform {
 public:
  Transform(te::Builder& builder, Sizes sizes, Tensor tables, Butterflies order)
      : builder_(builder),
        order_(order),
        sizes_(std::move(sizes)),
        tables_(std::move(tables)),
        work_(builder.local({2, 2, sizes_.capacity()}, tables_.dtype(), "work")) {}

  /// Sets the points from `first` up to `end` of what the next `run` transforms.
  void fill(const Expr& first, const Expr& end, const Points& point) const {
    independent_loop(builder_, end - first, [&](const Expr& i) {
      write(builder_, work_, row_before(0), first + i, point(first + i));
    });
  }

  /// Has the next `run` transform `function` of the index and the result of the last one.
  void refill(const std::function<Complex(const Expr&, const Complex&)>& function) const {
    const Expr spare = 1 - last_row();
    independent_loop(builder_, sizes_.size, [&](const Expr& i) {
      write(builder_, work_, spare, i, function(i, result(i)));
    });
    fill(0, spare * sizes_.size, [&](const Expr& i) { return read(work_, 1, i); });
  }

  /// After each pass there are half as many spectra, of twice the length.
  void run() const { order_ == Butterflies::InRuns ? run_in_runs() : run_at_once(); }

  Complex result(const Expr& at) const { return read(work_, last_row(), at); }

 private:
  using Pair = std::pair<Expr, Expr>;

  void run_at_once() const {
    const Expr half = sizes_.size / 2;
    builder_.loop(sizes_.passes, [&](const Expr& pass) {
      const Expr bins = builder_.let(power_of_two(pass));
      independent_loop(builder_, half, [&](const Expr& from) {
        const Expr bin = from & (bins - 1);
        const Expr to = 2 * from - bin;
        butterfly(pass, {from, from + half}, bins + bin, {to, to + bins});
      });
    });
  }

  /// The spectra lie interleaved while they are short and then one after another, so that the inner
  /// loops are always long.
  void run_in_runs() const {
    const Expr early = min(sizes_.passes, early_passes);
    builder_.loop(early, [&](const Expr& pass) {
      const Expr bins = builder_.let(power_of_two(pass));
      const Expr half = builder_.let(sizes_.size >> (pass + 1));
      builder_.loop(bins, [&](const Expr& bin) {
        independent_loop(builder_, half, [&](const Expr& k) {
          const Expr from = 2 * bin * half + k;
          const Expr to = bin * half + k;
          butterfly(pass, {from, from + half}, bins + bin, {to, to + bins * half});
        });
      });
    });
    const Expr short_bins = builder_.let(power_of_two(early));
    const Expr spectra = builder_.let(sizes_.size >> early);
    builder_.loop(spectra, [&](const Expr& k) {
      independent_loop(builder_, short_bins, [&](const Expr& bin) {
        write(builder_, work_, row_before(early + 1), k * short_bins + bin,
              read(work_, row_before(early), bin * spectra + k));
      });
    });
    builder_.loop(sizes_.passes - early, [&](const Expr& late) {
      const Expr bins = builder_.let(short_bins << late);
      const Expr half = builder_.let(spectra >> (late + 1));
      builder_.loop(half, [&](const Expr& k) {
        independent_loop(builder_, bins, [&](const Expr& bin) {
          const Expr from = k * bins + bin;
          const Expr to = 2 * k * bins + bin;
          butterfly(early + 1 + late, {from, from + half * bins}, bins + bin, {to, to + bins});
        });
      });
    });
  }

  /// Each pass is a step, and so is the change of order between the early and the late ones.
  static Expr row_before(const Expr& step) { return step % 2; }
  Expr last_row() const {
    return row_before(sizes_.passes + (order_ == Butterflies::InRuns ? 1 : 0));
  }

  void butterfly(const Expr& step, const Pair& from, const Expr& twiddle, const Pair& to) const {
    const Complex even = read(work_, row_before(step), from.first);
    const Complex odd =
        read(work_, row_before(step), from.second) * read(tables_, twiddle_row, twiddle);
    write(builder_, work_, row_before(step + 1), to.first, even + odd);
    write(builder_, work_, row_before(step + 1), to.second, even - odd);
  }

  te::Builder& builder_;
  Butterflies order_;
  Sizes sizes_;
  Tensor tables_, work_;
};

Tensor make_tables(const Expr& length, DType type, Butterflies order) {
  te::Builder builder({});
  const Sizes sizes(length, builder);
  const Tensor tables = builder.output({table_rows, 2, sizes.capacity()}, type, "tables");
  // The factors of the pass that joins spectra of some length start at that index.
  builder.loop(sizes.passes, [&](const Expr& pass) {
    const Expr bins = builder.let(power_of_two(pass));
    independent_loop(builder, bins, [&](const Expr& bin) {
      write(builder, tables, twiddle_row, bins + bin, half_turns(type, bin, bins));
    });
  });
  const Complex zero{cast(type, 0), cast(type, 0)};
  builder.loop(sizes.is_chirped, [&](const Expr&) {
    independent_loop(builder, length, [&](const Expr& i) {
      const Expr phase = (i * i + length) % (2 * length) - length;
      write(builder, tables, chirp_row, i, half_turns(type, phase, length));
    });
    const Transform transform(builder, sizes, tables, order);
    const auto chirp = [&](const Expr& i) { return read(tables, chirp_row, i).conjugate(); };
    const Expr mirrored = sizes.size - length + 1;
    transform.fill(0, length, chirp);
    transform.fill(length, mirrored, [&](const Expr&) { return zero; });
    transform.fill(mirrored, sizes.size, [&](const Expr& i) { return chirp(sizes.size - i); });
    transform.run();
    const Expr scale = 1 / cast(type, sizes.size);
    independent_loop(builder, sizes.size, [&](const Expr& i) {
      const Complex z = transform.result(i);
      write(builder, tables, filter_row, i, {z.real * scale, z.imaginary * scale});
    });
  });
  return builder.finish()[0];
}

/// For real or complex signals [..., samples, 1 or 2], which are cut or filled with zeros to
/// `length`, the first `bins` of their spectra. The inverse is divided by the length.
Tensors fourier(OpCall& call, Butterflies order) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  expect_float(x);
  const auto parts = x.rank() < 2 ? std::nullopt : as_integer(x.shape().back());
  if (parts != 1 && parts != 2) throw InvalidModel("the last size of the signal must be 1 or 2");
  const Expr& given = x.shape().end()[-2];
  const auto size_or = [&](const std::string& name, const Expr& fallback) {
    return call.attrs.exprs(name).empty() ? fallback : exprs_of(call, name, 1)[0];
  };
  const Expr length = size_or("length", given);
  const Expr bins = size_or("bins", length);
  call.require((length > 0) & (length <= INT32_MAX), "a transform cannot have the length {}",
               {length});
  call.require((bins >= 0) & (bins <= length), "a transform of length {} has no {} bins",
               {length, bins});
  const bool inverse = call.attrs.integer("inverse") != 0;
  const DType type = compute_type(x.dtype());
  const Complex zero{cast(type, 0), cast(type, 0)};
  const Tensor tables = make_tables(length, type, order);

  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  te::Builder builder(batch);
  const auto at = [&](const Expr& i, int which) { return joined(builder.axes(), {i, which}); };
  const Tensor result = builder.output(joined(batch, {bins, 2}), x.dtype(), "spectrum");
  const Sizes sizes(length, builder);
  const Transform transform(builder, sizes, tables, order);
  // The inverse is the conjugate of the transform of the conjugate.
  const Points sample = [&](const Expr& i) {
    const Complex z{widen(x(at(i, 0))), parts == 2 ? widen(x(at(i, 1))) : zero.imaginary};
    return inverse ? z.conjugate() : z;
  };
  const auto give = [&](const Expr& count, const Points& bin) {
    independent_loop(builder, count, [&](const Expr& i) {
      const Complex z = bin(i);
      const Expr scale = inverse ? 1 / cast(type, length) : cast(type, 1);
      builder.store(result, at(i, 0), cast(x.dtype(), z.real * scale));
      builder.store(result, at(i, 1), cast(x.dtype(), z.imaginary * (inverse ? -scale : scale)));
    });
  };
  const Expr& chirped = sizes.is_chirped;
  const Expr samples = min(given, length);
  transform.fill(0, samples * (1 - chirped), sample);
  transform.fill(0, samples * chirped,
                 [&](const Expr& i) { return sample(i) * read(tables, chirp_row, i); });
  transform.fill(samples, sizes.size, [&](const Expr&) { return zero; });
  builder.loop(1 + chirped, [&](const Expr& turn) {
    builder.loop(turn, [&](const Expr&) {
      transform.refill([&](const Expr& i, const Complex& z) {
        return (z * read(tables, filter_row, i)).conjugate();
      });
    });
    transform.run();
  });
  give(bins * (1 - chirped), [&](const Expr& i) { return transform.result(i); });
  give(bins * chirped,
       [&](const Expr& i) { return transform.result(i).conjugate() * read(tables, chirp_row, i); });
  return builder.finish();
}

}  // namespace

Op fourier_op(Butterflies order) {
  return {"fourier",
          {{"length", Exprs{}}, {"bins", Exprs{}}, {"inverse", 0}},
          [order](OpCall& call) { return fourier(call, order); }};
}

std::vector<Op> fourier_ops() { return {fourier_op(Butterflies::InRuns)}; }

}  // namespace tw
