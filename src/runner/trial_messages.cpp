// The first part of a message is JSON, which refers to the others by number.
#include <nlohmann/json.hpp>

#include "runner/trial.h"
#include "support/text.h"

namespace tw::runner {
namespace {

using Json = nlohmann::json;

Array to_part(const Json& json) {
  return text_bytes(json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Json write_contender(const Contender& contender, std::vector<Array>& parts) {
  const auto add = [&](const Array& part) {
    parts.push_back(part);
    return parts.size() - 1;
  };
  Json inputs = Json::array();
  for (const TrialInput& input : contender.inputs) {
    Json& entry = inputs.emplace_back(Json{{"id", input.id},
                                           {"dtype", dtype_name(input.dtype)},
                                           {"shape", input.shape},
                                           {"is_weights", input.is_weights}});
    if (input.contents.bytes() > 0) entry["contents"] = add(input.contents);
    if (input.packing.bytes() > 0) entry["packing"] = add(input.packing);
  }
  return {{"library", add(contender.library)}, {"inputs", inputs}};
}

Contender read_contender(const Json& json, const std::vector<Array>& parts) {
  const auto part = [&](const Json& entry, const char* name) {
    return entry.contains(name) ? parts.at(entry.at(name).get<std::size_t>()) : Array();
  };
  Contender contender{part(json, "library")};
  for (const Json& input : json.at("inputs")) {
    contender.inputs.push_back(
        {input.at("id").get<std::int64_t>(), parse_dtype(input.at("dtype").get<std::string>()),
         input.at("shape").get<std::vector<std::int64_t>>(), input.at("is_weights").get<bool>(),
         part(input, "contents"), part(input, "packing")});
  }
  return contender;
}

}  // namespace

Message to_message(const Trial& trial, std::int64_t id) {
  Message message{"trial", id, {Array()}};
  const Json json{{"baseline", write_contender(trial.baseline, message.parts)},
                  {"candidate", write_contender(trial.candidate, message.parts)},
                  {"threads", trial.threads},
                  {"footprint", trial.footprint},
                  {"holds_weights", trial.holds_weights},
                  {"seconds", trial.seconds},
                  {"timeout", trial.timeout},
                  {"is_model", trial.is_model}};
  message.parts[0] = to_part(json);
  return message;
}

Message to_message(const TrialResult& result, std::int64_t id) {
  const Json json{{"status", result.status},
                  {"message", result.message},
                  {"ms", result.ms},
                  {"baseline_ms", result.baseline_ms},
                  {"threads", result.threads}};
  return {"result", id, {to_part(json)}};
}

Trial read_trial(const Message& message) try {
  const Json json = Json::parse(bytes_text(message.parts.at(0)));
  return {read_contender(json.at("baseline"), message.parts),
          read_contender(json.at("candidate"), message.parts),
          json.at("threads").get<int>(),
          json.at("footprint").get<std::int64_t>(),
          json.at("holds_weights").get<bool>(),
          json.at("seconds").get<double>(),
          json.at("timeout").get<double>(),
          json.value("is_model", false)};
} catch (const std::exception&) {
  throw Error("a request for a trial is malformed");
}

TrialResult read_trial_result(const Message& message) try {
  const Json json = Json::parse(bytes_text(message.parts.at(0)));
  return {json.at("status").get<std::string>(), json.value("message", ""), json.value("ms", 0.0),
          json.value("baseline_ms", 0.0), json.value("threads", 0)};
} catch (const std::exception&) {
  throw Error("the worker's answer is malformed");
}

}  // namespace tw::runner
