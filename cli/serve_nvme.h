#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/serve_network.h"
#include "cli/serve_options.h"
#include "nvmf/target.h"

namespace casement::cli {

// The NVMe-oF side of a server, on the current loop. Destroying it drains it.
class NvmeService : Pinned {
 public:
  // Opens the namespaces, and creates those that are missing.
  static Result<std::unique_ptr<NvmeService>> open(const ServeOptions& options,
                                                   const std::vector<transport::Subnet>& allowed,
                                                   store::State& state, store::Files& files,
                                                   transport::Lanes& lanes);
  NvmeService(const ServeOptions& options, const std::vector<transport::Subnet>& allowed,
              nvmf::SubsystemIdentity identity, transport::Lanes& lanes);
  ~NvmeService();

  Result<> listen(const Addresses& hosts);

  // Such as "nvme-port=4420".
  std::string ports() const;
  std::vector<std::string> connect_commands() const;

 private:
  uint16_t port_;
  nvmf::Subsystem subsystem_;
  nvmf::Target target_;
  Endpoints bound_;
};

}  // namespace casement::cli
