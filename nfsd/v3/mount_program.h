#pragma once

#include <deque>
#include <mutex>
#include <string>

#include "nfsd/exports.h"
#include "rpc/program.h"

namespace casement::nfsd::v3 {

// MOUNT version 3 (RFC 1813, appendix I).
class MountProgram final : public rpc::Program {
 public:
  // The list of mounts is only advisory, so beyond this the oldest are forgotten.
  static constexpr size_t kMaxListedMounts = 256;

  explicit MountProgram(const Exports& exports);

  Task<rpc::Outcome> serve(rpc::Call& call) override;

 private:
  struct Mount {
    bool operator==(const Mount&) const = default;

    std::string host;
    std::string path;
    const Exported* exported = nullptr;
  };

  Task<rpc::Outcome> run(rpc::Call& call, bool& refused);
  // False if it was refused.
  Task<bool> mount(rpc::Call& call, std::string_view path);
  Task<> list_mounts(rpc::Call& call);
  Task<> list_exports(rpc::Call& call) const;
  void remember(Mount mount);
  // Without a path, forgets all of the host's mounts.
  void forget(const std::string& host, std::optional<std::string_view> path);
  std::deque<Mount> mounts_shown_to(const rpc::Peer& peer);

  const Exports& exports_;
  std::mutex mutex_;
  std::deque<Mount> mounts_;
};

}  // namespace casement::nfsd::v3
