// The tensors of a checkpoint as terms, by the names that GGUF gives them.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "import/language/checkpoint.h"
#include "ops/composer.h"
#include "support/spill.h"

namespace tw::language {

/// The weights that give one result of a product.
struct Projection {
  std::string role;
  std::int64_t size;
  bool is_biased = false;          ///< In GGUF, any bias that is there counts.
  std::int64_t rotated_heads = 0;  ///< Of q and k.
};

/// Each tensor that is asked for must exist with the shape that the settings give it.
class Parameters {
 public:
  Parameters(const Checkpoint& model, Composer& composer);

  /// The roles that follow are those of this layer, or of none.
  void enter(std::optional<std::int64_t> layer);

  bool has(std::string_view role, std::string_view suffix = ".weight") const;

  /// The first size of a tensor.
  std::int64_t rows_of(std::string_view role) const;

  /// As `Float32`. The nodes that follow have its name.
  Term tensor(std::string_view role, const Ints& shape, std::string_view suffix = ".weight");

  /// The result of `x` for each of `parts`. Neighbours of one weight type are one product. If
  /// `chosen` is defined, each is a stack of `experts`, and row i of `x` meets `chosen[i]`.
  Terms project(const Term& x, std::span<const Projection> parts, const Term& chosen = {},
                std::int64_t experts = 0);

  /// Whether two tensors have the same bytes. The second then counts as used.
  bool is_copy(std::string_view role, std::string_view other);

  /// Throws at a tensor that nothing has asked for.
  void check_all_used() const;

 private:
  std::vector<std::string> names_of(std::string_view role, std::string_view suffix) const;
  std::string name_of(std::string_view role, std::string_view suffix) const;
  const StoredTensor& find(const std::string& name) const;
  const StoredTensor& take(const std::string& name, const Ints& shape);
  StoredTensor take_experts(std::string_view role, const Ints& shape);
  Term in_halves(const Term& rows, const Projection& part) const;
  Terms project_alike(const Term& x, std::span<const Projection> parts,
                      std::span<const StoredTensor> matrices, const Term& chosen);

  const Checkpoint& model_;
  Composer& composer_;
  std::string model_prefix_, output_prefix_;  ///< Of the names in a folder.
  std::string layer_prefix_;
  std::set<std::string, std::less<>> used_;
  Spill spill_;
};

}  // namespace tw::language
