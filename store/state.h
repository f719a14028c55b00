#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/handles.h"
#include "core/result.h"

namespace casement::store {

// The state directory, held against other servers. Every call blocks.
class State : Pinned {
 public:
  // Creates the directory if it is missing. `exported` is empty when only blocks are served.
  static Result<std::unique_ptr<State>> open(const std::filesystem::path& directory,
                                             const std::filesystem::path& exported = {});
  ~State();
};

}  // namespace casement::store
