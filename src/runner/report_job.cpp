#include "runner/report_job.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runner/connection.h"
#include "runner/reports.h"
#include "runtime/inputs.h"
#include "runtime/library_header.h"
#include "support/strided.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runner {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t usual_prompt_tokens = 128;

/// So many tokens, of which the last one's logits are wanted.
NamedArrays token_feeds(std::int64_t count) {
  const Array tokens(DType::Int32, {count});
  std::fill_n(tokens.data<std::int32_t>(), count, 0);
  const Array wanted(DType::Int32, {1});
  *wanted.data<std::int32_t>() = static_cast<std::int32_t>(count - 1);
  return {{"tokens", tokens}, {"wanted", wanted}};
}

/// Feeds a language model a prompt that leaves room in its context, and gives the next inputs.
NamedArrays feed_prompt(runtime::Session& session, bool is_timed, Subject& subject) {
  const auto inputs_of = [&](std::int64_t count) {
    return runtime::order_inputs(session.metadata(), token_feeds(count));
  };
  for (std::int64_t count = usual_prompt_tokens; count > 0; count /= 2) {
    try {
      session.run_from(session.state(), inputs_of(count + 1));
    } catch (const InvalidInput&) {
      continue;
    }
    subject.prompt_tokens = count;
    if (is_timed) subject.prompt_ms = runtime::benchmark(session, inputs_of(count)).median_ms;
    session.run(inputs_of(count));
    break;
  }
  return token_feeds(1);
}

}  // namespace

ReportTexts make_report(const ReportJob& job, std::shared_ptr<const runtime::Library> library) {
  const bool takes_prompt =
      job.feeds.empty() &&
      !runtime::library_section(bytes_text(library->bytes()), runtime::language_section).empty();
  runtime::Session session(std::move(library), job.threads);
  const Metadata& metadata = session.metadata();
  Subject subject{job.model, metadata.target, session.threads(), metadata.inputs};
  const auto [inputs, sizes, values] = runtime::sample_inputs(
      session, takes_prompt ? feed_prompt(session, !job.profiles, subject) : job.feeds);
  subject.sizes = sizes;
  subject.values = values;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    subject.inputs[i].shape.assign(inputs[i].shape().begin(), inputs[i].shape().end());
  }
  if (!job.profiles)
    return {(job.json ? timing_json : timing_text)(subject, runtime::benchmark(session, inputs))};
  const ProfileReport report{subject, runtime::profile(session, inputs),
                             measure_peak(session.threads())};
  return {(job.json ? profile_json : profile_text)(report), profile_trace(report),
          profile_html(report)};
}

// The parts of a request are JSON, the name and the elements of each input, and then the library.

ReportTexts request_report(const ReportJob& job, std::span<const Array> library,
                           const std::string& runner) try {
  Message request{"report", 1, {Array()}};
  Json json{{"model", printable(job.model)},
            {"threads", job.threads},
            {"profiles", job.profiles},
            {"json", job.json},
            {"inputs", Json::array()}};
  for (const auto& [name, array] : job.feeds) {
    json["inputs"].push_back({{"dtype", dtype_name(array.dtype())}, {"shape", array.shape()}});
    request.parts.insert(request.parts.end(), {text_bytes(name), array});
  }
  request.parts[0] = text_bytes(json.dump());
  request.parts.push_back(join_bytes(library));

  Connection worker(runner, seconds_to_connect);
  worker.send(request);
  const std::optional<Message> answer = worker.receive(Deadline::max());
  if (!answer || answer->parts.size() != 3) throw Error("the worker's answer is malformed");
  const auto text = [&](int part) { return std::string(bytes_text(answer->parts[part])); };
  return {text(0), text(1), text(2)};
} catch (const Disconnected&) {
  throw Error("the runner " + quote(runner) + " ended before it had measured the model");
}

Message answer_report(const Message& request) {
  const Json json = Json::parse(bytes_text(request.parts.at(0)));
  ReportJob job{.model = json.at("model").get<std::string>(),
                .threads = json.at("threads").get<int>(),
                .profiles = json.at("profiles").get<bool>(),
                .json = json.at("json").get<bool>()};
  std::size_t part = 1;
  for (const Json& input : json.at("inputs")) {
    const std::string name(bytes_text(request.parts.at(part++)));
    const Array& bytes = request.parts.at(part++);
    const Array view(parse_dtype(input.at("dtype").get<std::string>()),
                     input.at("shape").get<std::vector<std::int64_t>>(), bytes.data());
    if (view.bytes() != bytes.bytes()) throw Error("a request for a report is malformed");
    job.feeds[name] = clone(view);
  }
  ReportTexts texts =
      make_report(job, std::make_shared<runtime::Library>(std::span(&request.parts.at(part), 1)));
  return {"report",
          request.id,
          {text_bytes(std::move(texts.summary)), text_bytes(std::move(texts.trace)),
           text_bytes(std::move(texts.html))}};
}

}  // namespace tw::runner
