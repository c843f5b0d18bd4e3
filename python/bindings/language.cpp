#include "tilewright/language.h"

#include "arrays.h"
#include "bindings.h"
#include "language/sampler.h"
#include "values.h"

namespace tw::python {
namespace {

std::vector<Token> to_tokens(nb::handle ids) {
  const bool is_text = nb::isinstance<nb::str>(ids) || nb::isinstance<nb::bytes>(ids);
  const nb::object items = is_text ? nb::object() : nb::steal(PyObject_GetIter(ids.ptr()));
  if (!items.is_valid()) reject_type(ids, "the tokens", "a list of integers");
  std::vector<Token> tokens;
  for (const nb::handle item : items) {
    const std::int64_t id = to_integer(item, "a token");
    if (tokens.emplace_back(static_cast<Token>(id)) != id)
      throw InvalidInput("there is no token " + std::to_string(id));
  }
  return tokens;
}

/// A lone surrogate is passed on as bytes that are not UTF-8, which the tokenizer refuses.
std::string to_utf8(nb::handle text, std::string_view what) {
  const auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass"));
  if (!bytes.is_valid()) reject_type(text, what, "a string");
  return {bytes.c_str(), bytes.size()};
}

std::vector<TextPart> to_parts(const nb::list& pairs) {
  std::vector<TextPart> parts;
  for (const nb::handle pair : pairs)
    parts.push_back({to_utf8(pair[0], "the text"), nb::cast<bool>(pair[1])});
  return parts;
}

std::optional<std::int64_t> to_count(nb::handle number, std::string_view what) {
  return number.is_none() ? std::nullopt : std::optional(to_integer(number, what));
}

std::optional<double> to_real(nb::handle number, std::string_view what) {
  if (number.is_none()) return std::nullopt;
  const double value = PyFloat_AsDouble(number.ptr());
  if (PyErr_Occurred() != nullptr) reject_type(number, what, "a number");
  return value;
}

std::optional<std::uint64_t> to_seed(nb::handle seed) {
  if (seed.is_none()) return std::nullopt;
  const nb::object integer = nb::steal(PyNumber_Index(seed.ptr()));
  if (!integer.is_valid()) reject_type(seed, "`seed`", "an integer");
  return PyLong_AsUnsignedLongLongMask(integer.ptr());
}

GenerateOptions make_options(nb::handle max_tokens, nb::handle temperature, nb::handle top_k,
                             nb::handle top_p, nb::handle min_p, nb::handle repetition_penalty,
                             nb::handle seed, nb::handle stop) {
  GenerateOptions options{to_count(max_tokens, "`max_tokens`"),
                          to_real(temperature, "`temperature`"),
                          to_count(top_k, "`top_k`"),
                          to_real(top_p, "`top_p`"),
                          to_real(min_p, "`min_p`"),
                          to_real(repetition_penalty, "`repetition_penalty`"),
                          to_seed(seed)};
  if (nb::isinstance<nb::iterable>(stop) && !nb::isinstance<nb::str>(stop)) {
    for (const nb::handle text : stop) options.stop.push_back(to_utf8(text, "each of `stop`"));
  } else if (!stop.is_none()) {
    options.stop.push_back(to_utf8(stop, "`stop`"));
  }
  language::check_options(options);
  return options;
}

Generation generate(const LanguageModel& model, nb::handle prompt, const GenerateOptions& options) {
  if (nb::isinstance<nb::str>(prompt)) {
    const std::string text = to_utf8(prompt, "the prompt");
    return without_gil([&] { return model.generate(text, options); });
  }
  const std::vector<Token> tokens = to_tokens(prompt);
  return without_gil([&] { return model.generate(tokens, options); });
}

nb::str next_piece(Generation& generation) {
  const std::optional<std::string> piece = without_gil([&] { return generation.next(); });
  if (!piece) throw nb::stop_iteration();
  return to_python(*piece);
}

nb::object finish_of(const Generation& generation) {
  constexpr const char* names[]{nullptr, "end", "stop", "max_tokens", "context"};
  const char* name = names[static_cast<int>(without_gil([&] { return generation.finish(); }))];
  return name == nullptr ? nb::none() : nb::object(nb::str(name));
}

template <class Holder>
nb::list tokens_of(const Holder& holder) {
  return to_list(without_gil([&] { return holder.tokens(); }));
}

void bind_generation(nb::module_& module) {
  nb::class_<GenerateOptions>(module, "GenerateOptions", "The checked keywords of `generate`.")
      .def(nb::new_(&make_options), nb::kw_only(), nb::arg("max_tokens") = nb::none(),
           nb::arg("temperature") = nb::none(), nb::arg("top_k") = nb::none(),
           nb::arg("top_p") = nb::none(), nb::arg("min_p") = nb::none(),
           nb::arg("repetition_penalty") = nb::none(), nb::arg("seed") = nb::none(),
           nb::arg("stop") = nb::none());

  nb::class_<Generation>(module, "Generation", "An iterator of text, in whole characters.")
      .def("__iter__", [](nb::object self) { return self; })
      .def("__next__", next_piece)
      .def(
          "close", [](Generation& generation) { without_gil([&] { generation.close(); }); },
          "Ends the text early.")
      .def_prop_ro("finish", finish_of,
                   R"(Why it ended: "end", "stop", "max_tokens" or "context". Until then, None.)")
      .def_prop_ro("tokens", tokens_of<Generation>, "Those generated so far.")
      .def_prop_ro("prompt_tokens", &Generation::prompt_tokens)
      .def_prop_ro("reused_tokens", &Generation::reused_tokens,
                   "How many of the prompt's were computed already.");
}

void bind_session(nb::module_& module) {
  const auto branch = [](const LanguageSession& session) {
    return without_gil([&] { return LanguageSession(session); });
  };
  const auto feed = [](LanguageSession& session, nb::handle ids, bool all_logits) {
    const std::vector<Token> tokens = to_tokens(ids);
    return to_numpy(without_gil([&] { return session.feed(tokens, all_logits); }));
  };
  const auto truncate = [](LanguageSession& session, nb::handle length) {
    const std::int64_t count = to_integer(length, "`length`");
    without_gil([&] { session.truncate(count); });
  };
  const auto length = [](const LanguageSession& session) {
    return without_gil([&] { return session.length(); });
  };
  nb::class_<LanguageSession>(module, "LanguageSession",
                              "The tokens of one text. `copy.copy` branches it.",
                              nb::is_weak_referenceable())
      .def("feed", feed, nb::arg("ids").none(), nb::arg("all_logits") = false,
           "Appends tokens, and gives the last one's logits or those of all. A call that fails "
           "leaves the session as it was.")
      .def("truncate", truncate, nb::arg("length").none(), "Forgets the tokens from `length` on.")
      .def(
          "reset", [](LanguageSession& session) { without_gil([&] { session.truncate(0); }); },
          "Forgets all tokens.")
      .def_prop_ro("length", length)
      .def_prop_ro("tokens", tokens_of<LanguageSession>)
      .def("__copy__", branch)
      .def("__deepcopy__",
           [branch](const LanguageSession& session, nb::handle) { return branch(session); });
}

nb::dict named_tokens(const LanguageModel& model) {
  nb::dict tokens;
  for (const auto& [name, text] : model.named_tokens()) tokens[to_python(name)] = to_python(text);
  return tokens;
}

}  // namespace

void bind_language(nb::module_& module) {
  bind_generation(module);
  bind_session(module);
  using Self = const LanguageModel&;
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def(nb::new_(
          [](const Model& model) { return without_gil([&] { return LanguageModel(model); }); }))
      .def("tokenize",
           [](Self self, const nb::list& pairs) {
             const std::vector<TextPart> parts = to_parts(pairs);
             return to_list(without_gil([&] { return self.tokenize(parts); }));
           })
      .def(
          "detokenize",
          [](Self self, nb::handle ids) { return to_python(self.detokenize(to_tokens(ids))); },
          nb::arg("ids").none())
      .def("generate", generate, nb::arg("prompt").none(), nb::arg("options"))
      .def("answer",
           [](Self self, const nb::list& pairs, const GenerateOptions& options) {
             const std::vector<TextPart> parts = to_parts(pairs);
             return without_gil([&] { return self.answer(parts, options); });
           })
      .def("session", [](Self self) { return without_gil([&] { return self.session(); }); })
      .def_prop_ro("model", [](Self self) { return Model(self.model()); })
      .def_prop_ro("context_length", &LanguageModel::context_length)
      .def_prop_ro("vocabulary_size", &LanguageModel::vocabulary_size)
      .def_prop_ro("end_tokens", [](Self self) { return to_list(self.end_tokens()); })
      .def_prop_ro("chat_template", [](Self self) { return to_python(self.chat_template()); })
      .def_prop_ro("named_tokens", named_tokens)
      .def_prop_ro("control_tokens", [](Self self) { return to_python(self.control_tokens()); });
  module.def(
      "open_language_model",
      [](nb::handle path, const CompileOptions& options) {
        const std::string name = to_path(path);
        return without_gil([&] { return LanguageModel(name, options); });
      },
      nb::arg("path").none(), nb::arg("options"));
}

}  // namespace tw::python
