// The tables that flatc generates from schema.fbs. Whatever a file omits reads as empty here.
#pragma once

#include <tflite/schema_generated.h>

#include <string_view>
#include <vector>

#include "import/tflite/model.h"

namespace tw::tflite {

/// Throws `InvalidModel` unless every declared field lies inside the file, whose address must be a
/// multiple of 8.
const schema::Model& verified_model(std::string_view file);

const void* empty_table();

/// The table, or one in which each field has its default.
template <class Table>
const Table& or_empty(const Table* table) {
  return table ? *table : *static_cast<const Table*>(empty_table());
}

template <class Table>
std::vector<const Table*> tables_of(const flatbuffers::Vector<flatbuffers::Offset<Table>>* list) {
  return list ? std::vector<const Table*>(list->begin(), list->end()) : std::vector<const Table*>();
}

/// The contents of a string or of a vector.
template <class Stored>
std::string_view bytes_of(const flatbuffers::Vector<Stored>* list) {
  if (!list) return {};
  return {reinterpret_cast<const char*>(list->Data()), list->size() * sizeof(Stored)};
}

template <class Result = std::int64_t, class Stored>
std::vector<Result> list_of(const flatbuffers::Vector<Stored>* list) {
  // The verifier does not check that the elements are aligned.
  const std::string_view bytes = bytes_of(list);
  std::vector<Stored> elements(bytes.size() / sizeof(Stored));
  bytes.copy(reinterpret_cast<char*>(elements.data()), bytes.size());
  return {elements.begin(), elements.end()};
}

const void* find_options(const OperatorDef& op, schema::Options kind, std::size_t known_fields);

/// Throws if the operator has options of another kind, or one that the schema lacks.
template <class Options>
const Options& options_of(const OperatorDef& op) {
  return or_empty(static_cast<const Options*>(find_options(
      op, schema::OptionsTraits<Options>::enum_value, Options::MiniReflectTypeTable()->num_elems)));
}

}  // namespace tw::tflite
