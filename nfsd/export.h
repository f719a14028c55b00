#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nfsd/exports.h"

namespace casement::nfsd {

struct ExportOptions {
  bool squash_root = true;
  std::vector<std::string> allowed_clients;  // none means all whom rpc::Server admits
};

// A set of just one export, named "/".
class Export : public Exports {
 public:
  Export(store::Tree& tree, const ExportOptions& options);
};

}  // namespace casement::nfsd
