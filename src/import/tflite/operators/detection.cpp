// The end of a detector: decoding boxes, and keeping the best of those that overlap.
#include <fmt/format.h>

#include <cmath>

#include "import/tflite/custom_options.h"
#include "import/tflite/operators.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

/// Files add keys of their own, which mean nothing here.
class DetectorOptions {
 public:
  explicit DetectorOptions(const Call& call) : numbers_(read_numbers(call.op.custom_options)) {}

  double real(const std::string& key, std::optional<double> fallback = {}) const {
    const auto found = numbers_.find(key);
    if (found != numbers_.end()) return found->second;
    if (!fallback) throw InvalidModel(fmt::format("the option \"{}\" is missing", key));
    return *fallback;
  }

  std::int64_t count(const std::string& key, std::optional<double> fallback = {}) const {
    const double value = real(key, fallback);
    if (!(value >= 1 && value <= INT32_MAX)) {
      throw InvalidModel(fmt::format("the option \"{}\" cannot be {}", key, value));
    }
    return std::llround(value);
  }

 private:
  std::map<std::string, double> numbers_;
};

/// Of `boxes` [N, 4] with `scores` [C, N], the best `limit` for each class, followed by -1.
Term suppress(const Term& boxes, const Term& scores, const Term& eligible, const Term& overlap,
              const Expr& limit) {
  const Term chosen = boxes.composer().apply(
      "suppress_boxes",
      {unsqueeze(boxes, 0), unsqueeze(scores, 0), unsqueeze(eligible, 0), overlap},
      {{"limit", Exprs{limit}}});
  return pad(squeeze(chosen, 0), 1, 0, limit - chosen.size(2), -1);
}

/// The indices of the `count` largest along the last axis, the first among equals first.
Term best(const Term& scores, const Expr& count) {
  Composer& composer = scores.composer();
  if (is_constant(count, 1)) {
    return composer.apply("arg_reduce", {scores}, {{"axis", scores.rank() - 1}});
  }
  return composer.apply("order_keys", {unsqueeze(scores, -1)}, {{"count", Exprs{count}}});
}

/// From offsets to anchors, both as (y, x, height, width), to (top, left, bottom, right).
Term decode(const Term& offsets, const Term& anchors, const DetectorOptions& options) {
  const auto scaled = [&](int first, const char* y, const char* x) {
    return slice(offsets, 1, first, 2) /
           offsets.composer().tensor(DType::Float32, {2}, {options.real(y), options.real(x)});
  };
  const Term sizes = slice(anchors, 1, 2, 2);
  const Term centers = scaled(0, "y_scale", "x_scale") * sizes + slice(anchors, 1, 0, 2);
  const Term halves = exp(scaled(2, "h_scale", "w_scale")) * sizes * 0.5;
  return concat({centers - halves, centers + halves}, 1);
}

/// Vectors with an entry for each row of the outputs.
struct Detections {
  Term boxes;  ///< Indices, which are -1 in unused rows.
  Term classes, scores;
  Term count;
};

Term count_used(const Term& indices) {
  return reduce("sum", cast(DType::Float32, indices >= 0), {0});
}

using Suppressor = std::function<Term(const Term& scores, const Expr& limit)>;

/// Each box competes once, with its best score, and brings its best classes.
Detections detect_by_box(const Term& scores, const Suppressor& choose, std::int64_t limit,
                         std::int64_t per_box) {
  const Term chosen =
      flatten(choose(reshape(reduce("max", scores, {1}), {1, scores.size(0)}), limit));
  const Term rows = gather(scores, relu(chosen), 0);
  const Expr listed = min(scores.size(1), per_box);
  const Term classes = best(rows, listed);
  const auto column = [&](const Term& x, int unused) {
    return flatten(pad(expand(x, classes.shape()), 1, 0, per_box - listed, unused));
  };
  return {column(unsqueeze(chosen, 1), -1), column(classes, 0),
          column(gather_elements(rows, classes, 1), 0), count_used(chosen)};
}

/// Each class has a contest of its own, and the best of all the winners are kept.
Detections detect_by_class(const Term& scores, const Suppressor& choose, std::int64_t limit,
                           std::int64_t per_class) {
  const Term by_class = transpose(scores, {1, 0});
  const Term chosen = choose(by_class, per_class);
  const Term ranks =
      flatten(where(chosen >= 0, gather_elements(by_class, relu(chosen), 1), -HUGE_VAL));
  const Term order = best(ranks, min(ranks.size(0), limit));
  const Term boxes = gather(flatten(chosen), order, 0);
  return {boxes, order / per_class, gather(ranks, order, 0), count_used(boxes)};
}

Terms post_process(const Call& call) {
  const DetectorOptions options(call);
  const Term offsets = squeeze(ranked(call.real(0), 3, "the box encodings"), 0);
  const Term all_scores = squeeze(ranked(call.real(1), 3, "the scores"), 0);
  const Term anchors = ranked(call.real(2), 2, "the anchors");
  call.composer.require(
      (anchors.size(0) == offsets.size(0)) & (all_scores.size(0) == offsets.size(0)),
      "there are {} boxes, {} rows of scores and {} anchors",
      {offsets.size(0), all_scores.size(0), anchors.size(0)});
  const std::int64_t classes = options.count("num_classes");
  const Expr background = all_scores.size(1) - classes;
  call.composer.require((background == 0) | (background == 1), "there are {} scores for {} classes",
                        {all_scores.size(1), classes});
  const Term scores = slice(all_scores, 1, background, classes);
  const Term boxes = decode(offsets, anchors, options);
  const Suppressor choose = [&](const Term& ranks, const Expr& limit) {
    return suppress(boxes, ranks, ranks >= options.real("nms_score_threshold"),
                    call.composer.scalar(DType::Float32, options.real("nms_iou_threshold")), limit);
  };
  const std::int64_t limit = options.count("max_detections");
  const std::int64_t per_box = options.count("max_classes_per_detection");
  const Detections found =
      options.real("use_regular_nms", 0) != 0
          ? detect_by_class(scores, choose, limit, options.count("detections_per_class", 100))
          : detect_by_box(scores, choose, limit, per_box);

  const Term used = found.boxes >= 0;
  const auto output = [&](const Term& mask, const Term& rows) {
    const Term kept = where(mask, cast(DType::Float32, rows), 0);
    return unsqueeze(pad(kept, 0, 0, limit * per_box - kept.size(0)), 0);
  };
  return {output(unsqueeze(used, 1), gather(boxes, relu(found.boxes), 0)),
          output(used, found.classes), output(used, found.scores), found.count};
}

Terms non_max_suppression(const Call& call, bool with_scores) {
  if (with_scores) {
    const auto sigma = call.input(5).known_elements();
    if (!sigma || sigma->size() != 1 || !is_constant(sigma->front(), 0)) {
      throw Unsupported("soft suppression is not supported");
    }
  }
  const Term scores = unsqueeze(ranked(call.input(1), 1, "the scores"), 0);
  const Term chosen = flatten(suppress(call.input(0), scores, scores > reshape(call.input(4), {}),
                                       reshape(call.input(3), {}), call.sizes(2, 1)[0]));
  Terms results{cast(DType::Int32, relu(chosen))};
  if (with_scores) results.push_back(where(chosen >= 0, gather(call.input(1), relu(chosen), 0), 0));
  results.push_back(reshape(cast(DType::Int32, count_used(chosen)), {}));
  return results;
}

}  // namespace

Operators detection_operators() {
  return {
      {"NON_MAX_SUPPRESSION_V4", [](const Call& call) { return non_max_suppression(call, false); }},
      {"NON_MAX_SUPPRESSION_V5", [](const Call& call) { return non_max_suppression(call, true); }},
      {"TFLite_Detection_PostProcess", post_process},
  };
}

}  // namespace tw::tflite
