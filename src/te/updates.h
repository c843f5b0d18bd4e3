// `Builder::update` is two stages. The first copies the tensor, and has statements so that no step
// can move it into its reader. The builder's own then begins with a note that its result lies in
// the memory of that copy. lower/share_memory.h drops the copy where it can.
#pragma once

#include <vector>

#include "te/definition.h"

namespace tw::te {

struct Update {
  Tensor result, start;
};

/// The first stage.
Tensor start_of_update(const Tensor& source, const std::string& name);

/// The note, and its inverse for any statement.
Stmt as_note(const Update& update);
std::optional<Update> as_update(const Stmt& stmt);

std::vector<Update> updates_of(const Definition& definition);

}  // namespace tw::te
