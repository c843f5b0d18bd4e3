// Non-maximum suppression, and the operators of single-shot detectors. A box is two corners.
#include <fmt/format.h>

#include <cmath>

#include "ops/family.h"
#include "ops/ranking.h"

namespace tw {
namespace {

/// The lower corner, the upper corner and the area of a box, from any two opposite corners.
Exprs describe_box(const std::function<Expr(int)>& number) {
  Exprs box;
  for (int k = 0; k < 4; ++k) {
    const Expr a = widen(number(k % 2));
    const Expr b = widen(number(k % 2 + 2));
    box.push_back(k < 2 ? min(a, b) : max(a, b));
  }
  box.push_back((box[2] - box[0]) * (box[3] - box[1]));
  return box;
}

/// The area of the intersection of two boxes over that of their union.
Expr overlap(const Exprs& a, const Exprs& b) {
  // `min` and `max` take more instructions, to pass on a NaN that the areas hold anyway.
  const auto side = [&](int axis) {
    const Expr low = select(a[axis] > b[axis], a[axis], b[axis]);
    const Expr high = select(a[axis + 2] < b[axis + 2], a[axis + 2], b[axis + 2]);
    return max(high - low, 0);
  };
  const Expr shared = side(0) * side(1);
  return shared / (a[4] + b[4] - shared);
}

/// The one of `choices` that `index` numbers.
Expr pick(const Expr& index, const Exprs& choices) {
  Expr result = choices.back();
  for (std::size_t i = choices.size() - 1; i-- > 0;)
    result = select(index == i, choices[i], result);
  return result;
}

const Reals& reals_of(const OpCall& call, const std::string& name, std::size_t count) {
  const Reals& values = call.attrs.reals(name);
  if (values.size() == count) return values;
  throw InvalidModel(fmt::format("{:?} needs {} numbers, not {}", name, count, values.size()));
}

Expr clipped(const OpCall& call, const Expr& coordinate) {
  return call.attrs.integer("clip") != 0 ? clamp(coordinate, 0, 1) : coordinate;
}

/// For boxes [B, N, 4] and scores [B, C, N], the indices that each class keeps, followed by -1.
Tensor suppress_by_class(OpCall& call, const Ranker& ranker, const Expr& limit,
                         const std::function<Expr(const Indices&)>& eligible, const Expr& allowed) {
  const Tensor& boxes = call.inputs[0];
  const Tensor& scores = call.inputs[1];
  expect_rank(boxes, 3, "the boxes");
  expect_rank(scores, 3, "the scores");
  expect_float(boxes);
  const Shape& shape = scores.shape();
  call.require(
      (boxes.shape()[0] == shape[0]) & (boxes.shape()[1] == shape[2]) & (boxes.shape()[2] == 4),
      "the scores call for boxes of the shape [{}, {}, 4]", {shape[0], shape[2]});
  return ranker.suppress({
      .rows = {shape[0], shape[1]},
      .total = shape[2],
      .considered = shape[2],
      .limit = clamp(limit, 0, shape[2]),
      .score = [&](const Indices& row, const Expr& i) { return scores(joined(row, {i})); },
      .eligible = [&](const Indices& row, const Expr& i) { return eligible(joined(row, {i})); },
      .describe =
          [&](const Indices& row, const Expr& i) {
            return describe_box([&](int k) { return boxes(row[0], i, k); });
          },
      .overlaps = [&](const Exprs& a, const Exprs& b) { return overlap(a, b) > allowed; },
  });
}

/// Takes the thresholds as tensors: whether each score is a candidate, and the largest overlap.
Tensors suppress_boxes(OpCall& call, const Ranker& ranker) {
  call.expect_inputs(4);
  if (!same(call.inputs[2].shape(), call.inputs[1].shape())) {
    throw InvalidModel("the candidates do not match the scores");
  }
  expect_rank(call.inputs[3], 0, "the overlap threshold");
  return {suppress_by_class(call, ranker, exprs_of(call, "limit", 1)[0], call.inputs[2],
                            widen(call.inputs[3]()))};
}

Tensors non_max_suppression(OpCall& call, const Ranker& ranker) {
  call.expect_inputs(2);
  const Tensor& scores = call.inputs[1];
  expect_float(scores);
  expect_rank(scores, 3, "the scores");
  const std::int64_t limit = call.attrs.integer("limit");
  const auto eligible = [&](const Indices& i) {
    return scores(i) > call.attrs.real("score_threshold");
  };
  return {suppress_by_class(call, ranker, limit < 0 ? scores.shape()[2] : Expr(limit), eligible,
                            call.attrs.real("iou_threshold"))};
}

/// The anchors of an [N, C, H, W] feature map. Steps and offsets are given as (y, x).
Tensors multibox_prior(OpCall& call) {
  constexpr std::size_t max_shapes = 256;
  call.expect_inputs(1);
  expect_rank(call.inputs[0], 4, "the feature map");
  const Expr& rows = call.inputs[0].shape()[2];
  const Expr& columns = call.inputs[0].shape()[3];
  const Reals& sizes = call.attrs.reals("sizes");
  const Reals& ratios = call.attrs.reals("ratios");
  const Reals& steps = reals_of(call, "steps", 2);
  const Reals& offsets = reals_of(call, "offsets", 2);
  if (sizes.empty() || ratios.empty() || sizes.size() + ratios.size() - 1 > max_shapes) {
    throw InvalidModel(
        fmt::format("a cell needs a size and a ratio, and has at most {} anchors", max_shapes));
  }
  Exprs half_widths;
  Exprs half_heights;
  const auto add = [&](double size, double ratio) {
    if (!(ratio > 0)) throw InvalidModel(fmt::format("the ratio {} is not positive", ratio));
    half_widths.push_back(constant(DType::Float32, size * std::sqrt(ratio) / 2));
    half_heights.push_back(constant(DType::Float32, size / std::sqrt(ratio) / 2));
  };
  for (const double size : sizes) add(size, 1);
  for (std::size_t i = 1; i < ratios.size(); ++i) add(sizes[0], ratios[i]);

  const auto real = [](const Expr& value) { return cast(DType::Float32, value); };
  const Shape grid{rows, columns, half_widths.size()};
  const auto corner = [&](const Indices& i) {
    const Indices at = unflatten_index(i[1], grid);
    const auto centre = [&](int axis) {
      const Expr position = real(at[axis]) + offsets[axis];
      return steps[axis] > 0 ? position * steps[axis] : position / real(grid[axis]);
    };
    const Expr across = pick(at[2], half_widths) * (real(rows) / real(columns));
    const Expr down = pick(at[2], half_heights);
    return clipped(call, pick(i[2], {centre(1) - across, centre(0) - down, centre(1) + across,
                                     centre(0) + down}));
  };
  return {te::compute({1, product(grid), 4}, corner, "anchors")};
}

/// What each anchor has found, from probabilities [B, C, N], offsets [B, N * 4] and anchors
/// [1, N, 4]. Class 0 is the background.
class Findings {
 public:
  explicit Findings(OpCall& call) : threshold_(call.attrs.real("threshold")) {
    call.expect_inputs(3);
    const Tensor& classes = call.inputs[0];
    expect_rank(classes, 3, "the probabilities");
    expect_rank(call.inputs[1], 2, "the offsets");
    expect_rank(call.inputs[2], 3, "the anchors");
    expect_float(classes);
    for (const Tensor& input : call.inputs) expect_same_dtype(classes, input);
    batch = classes.shape()[0];
    total = classes.shape()[2];
    const Shape& offsets = call.inputs[1].shape();
    const Shape& anchors = call.inputs[2].shape();
    call.require(classes.shape()[1] > 1, "the probabilities have no class besides the background");
    call.require((offsets[0] == batch) & (offsets[1] == total * 4),
                 "the probabilities call for offsets of the shape [{}, {}]", {batch, total * 4});
    call.require((anchors[0] == 1) & (anchors[1] == total) & (anchors[2] == 4),
                 "the probabilities call for anchors of the shape [1, {}, 4]", {total});
    find_classes(classes);
    decode(call);
  }

  Expr batch, total;
  Tensor scores, labels, boxes;

  Expr is_found(const Indices& row, const Expr& i) const { return scores(row[0], i) >= threshold_; }

  /// One of (class - 1, score, x0, y0, x1, y1).
  Expr field(const Expr& image, const Expr& i, const Expr& which) const {
    return pick(min(which, 2), {cast(scores.dtype(), labels(image, i)), scores(image, i),
                                boxes(image, i, max(which - 2, 0))});
  }

 private:
  void find_classes(const Tensor& classes) {
    const Expr others = classes.shape()[1] - 1;
    const auto best = [&](const Indices& i) {
      const Expr k = te::reduce_axis(others);
      return te::reduce_max(classes(i[0], k + 1, i[1]), {k});
    };
    scores = te::compute({batch, total}, best, "scores");
    const auto first_best = [&](const Indices& i) {
      const Expr k = te::reduce_axis(others);
      return te::reduce_min(
          cast(DType::Int32, select(classes(i[0], k + 1, i[1]) == scores(i), k, others)), {k});
    };
    labels = te::compute({batch, total}, first_best, "labels");
  }

  void decode(const OpCall& call) {
    const Reals& variances = reals_of(call, "variances", 4);
    const auto corner = [&](const Indices& i) {
      const Expr axis = i[2] % 2;
      const Expr low = widen(call.inputs[2](0, i[1], axis));
      const Expr high = widen(call.inputs[2](0, i[1], axis + 2));
      const auto offset = [&](int first) {
        return widen(call.inputs[1](i[0], i[1] * 4 + axis + first)) *
               select(axis == 0, constant(low.dtype(), variances[first]), variances[first + 1]);
      };
      const Expr centre = offset(0) * (high - low) + (low + high) * 0.5;
      const Expr half = exp(offset(2)) * (high - low) * 0.5;
      return cast(scores.dtype(), clipped(call, select(i[2] < 2, centre - half, centre + half)));
    };
    boxes = te::compute({batch, total, 4}, corner, "boxes");
  }

  double threshold_;
};

/// A row for each anchor that reaches the threshold, in their order, and how many there are.
Tensors multibox_transform_loc(OpCall& call) {
  const Findings found(call);
  te::Builder builder({found.batch});
  const Expr& image = builder.axes()[0];
  const Tensor rows = builder.output({found.batch, found.total, 6}, found.scores.dtype(), "rows");
  const Tensor counts = builder.output({found.batch}, DType::Int32, "counts");
  const Expr count = compact(
      builder, found.total, [&](const Expr& i) { return found.is_found({image}, i); },
      [&](const Expr& i, const Expr& place) {
        for (int k = 0; k < 6; ++k)
          builder.store(rows, {image, place, k}, found.field(image, i, k));
      });
  builder.store(counts, {image}, cast(DType::Int32, count));
  independent_loop(builder, (found.total - count) * 6,
                   [&](const Expr& i) { builder.store(rows, {image, count + i / 6, i % 6}, -1); });
  return builder.finish();
}

/// The rows that suppression leaves, best first.
Tensors multibox_detection(OpCall& call, const Ranker& ranker) {
  const Findings found(call);
  const std::int64_t considered = call.attrs.integer("nms_topk");
  const auto describe = [&](const Indices& row, const Expr& i) {
    return joined(describe_box([&](int k) { return found.boxes(row[0], i, k); }),
                  {found.labels(row[0], i)});
  };
  const auto overlaps = [&](const Exprs& a, const Exprs& b) {
    const Expr close = overlap(a, b) > call.attrs.real("nms_threshold");
    return call.attrs.integer("force_suppress") != 0 ? close : close & (a.back() == b.back());
  };
  const Tensor chosen = ranker.suppress({
      .rows = {found.batch},
      .total = found.total,
      .considered = considered > 0 ? Expr(considered) : found.total,
      .limit = found.total,
      .score = [&](const Indices& row, const Expr& i) { return found.scores(row[0], i); },
      .eligible = [&](const Indices& row, const Expr& i) { return found.is_found(row, i); },
      .describe = describe,
      .overlaps = overlaps,
  });
  const auto element = [&](const Indices& i) {
    const Expr anchor = chosen(i[0], i[1]);
    return select(anchor >= 0, found.field(i[0], anchor, i[2]), -1);
  };
  return {te::compute({found.batch, found.total, 6}, element, "detections")};
}

std::vector<AttrSpec> decoding_attrs() {
  return {{"clip", 1}, {"threshold", 0.01}, {"variances", Reals{0.1, 0.1, 0.2, 0.2}}};
}

}  // namespace

std::vector<Op> detection_ops_with(Ranker ranker) {
  std::vector<AttrSpec> detection_attrs = decoding_attrs();
  detection_attrs.insert(detection_attrs.end(),
                         {{"nms_threshold", 0.5}, {"force_suppress", 0}, {"nms_topk", -1}});
  const auto with_ranker = [ranker](Tensors (*define)(OpCall&, const Ranker&)) {
    return [=](OpCall& call) { return define(call, ranker); };
  };
  return {{"suppress_boxes", {{"limit", Exprs{}}}, with_ranker(suppress_boxes)},
          {"non_max_suppression",
           {{"iou_threshold", 0.5}, {"score_threshold", -HUGE_VAL}, {"limit", -1}},
           with_ranker(non_max_suppression)},
          {"multibox_detection", detection_attrs, with_ranker(multibox_detection)}};
}

std::vector<Op> detection_ops() {
  std::vector<Op> ops = detection_ops_with(serial_ranker());
  ops.push_back({"multibox_prior",
                 {{"sizes", Reals{1}},
                  {"ratios", Reals{1}},
                  {"steps", Reals{-1, -1}},
                  {"offsets", Reals{0.5, 0.5}},
                  {"clip", 0}},
                 multibox_prior});
  ops.push_back({"multibox_transform_loc", decoding_attrs(), multibox_transform_loc});
  return ops;
}

}  // namespace tw
