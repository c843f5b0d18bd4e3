#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace tw {

/// The bytes of a model.
struct ModelSource {
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps them alive. Without one, weights are copied.
  std::string path;                   ///< Empty if they come from memory.
};

/// If the bytes are something that is often taken for a model, the rest of a sentence that says
/// what they are and what to do, such as "is empty; ...". Otherwise nothing.
std::string describe_impostor(std::string_view bytes);

}  // namespace tw
