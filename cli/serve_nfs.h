#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/serve_network.h"
#include "cli/serve_options.h"
#include "cli/serve_rpcbind.h"
#include "nfsd/nlm/lock_program.h"
#include "nfsd/v3/mount_program.h"
#include "nfsd/v3/nfs_program.h"
#include "nfsd/v4/nfs_program.h"
#include "rpc/server.h"
#include "store/state.h"

namespace casement::cli {

// The NFS side of a server, on the current loop. Destroying it drains it.
class NfsService : Pinned {
 public:
  NfsService(const ServeOptions& options, const std::vector<transport::Subnet>& allowed,
             store::Tree& tree, store::State& state, transport::Lanes& lanes);
  ~NfsService();

  Result<> listen(const Addresses& hosts);

  // Such as "nfs-port=2049 rdma-port=20049".
  std::string ports() const;
  std::vector<std::string> mount_commands() const;

 private:
  std::vector<rpc::Program*> programs() { return {&listing_, &nfs4_, &mount_, &nlm_}; }
  nfsd::nlm::Options nlm_options() const;

  const ServeOptions& options_;
  nfsd::Export export_;
  nfsd::v3::NfsProgram nfs_{export_};
  nfsd::v3::MountProgram mount_{export_};
  nfsd::locks::Table locks_;
  nfsd::locks::Grace grace_;
  nfsd::v4::NfsProgram nfs4_;
  nfsd::nlm::LockProgram nlm_;
  Listing listing_{nfs_, nlm_};
  rpc::Server server_;
  Endpoints bound_;
};

}  // namespace casement::cli
