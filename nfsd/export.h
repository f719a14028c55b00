#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rpc/message.h"
#include "store/tree.h"

namespace casement::nfsd {

inline constexpr uint32_t kNobody = 65534;

struct ExportOptions {
  bool squash_root = true;
  // Only for showing to clients. rpc::Server is what admits them.
  std::vector<std::string> allowed_clients;
};

// What every version of NFS serves.
struct Export {
  store::Tree& tree;
  ExportOptions options;
};

// Who a call acts as, given what it claims.
class Caller : Pinned {
 public:
  Caller(const std::optional<rpc::Credentials>& claimed, const ExportOptions& options);

  const store::Credentials& credentials() const { return credentials_; }

 private:
  decltype(rpc::Credentials::groups) groups_;
  store::Credentials credentials_{.uid = kNobody, .gid = kNobody};
};

}  // namespace casement::nfsd
