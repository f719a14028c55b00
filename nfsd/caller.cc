#include "nfsd/caller.h"

namespace casement::nfsd {

Caller::Caller(const std::optional<rpc::Credentials>& claimed, bool squash_root) {
  if (!claimed) return;
  // System calls read an id of -1 as "no change", which would leave the server's own in force.
  const auto squash = [squash_root](uint32_t id) {
    return id == UINT32_MAX || (id == 0 && squash_root) ? kNobody : id;
  };
  for (const uint32_t group : claimed->groups) groups_.push_back(squash(group));
  credentials_ = {.uid = squash(claimed->uid),
                  .gid = squash(claimed->gid),
                  .groups = {groups_.data(), groups_.size()}};
}

}  // namespace casement::nfsd
