#include "nfsd/export.h"

namespace casement::nfsd {

Export::Export(store::Tree& tree, const ExportOptions& options) {
  Rules rules{.read_only = tree.read_only(), .squash_root = options.squash_root};
  const std::vector<std::string> everyone{"0.0.0.0/0", "::/0"};
  for (const auto& text : options.allowed_clients.empty() ? everyone : options.allowed_clients) {
    rules.allow.push_back(transport::Subnet::parse(text).value());
  }
  add(tree, "/", std::move(rules)).value();
}

}  // namespace casement::nfsd
