#pragma once

#include <string>
#include <vector>

#include "cli/config_settings.h"
#include "cli/serve_network.h"
#include "nvmf/target.h"

namespace casement::cli {

// The NVMe-oF side of a server, on the current loop. Destroying it drains it.
class NvmeService : Pinned {
 public:
  NvmeService(transport::Lanes& lanes, const MemoryPlan& memory)
      : target_(lanes, {.max_queues = memory.nvme_queues}) {}
  ~NvmeService();

  nvmf::Target& target() { return target_; }
  Result<> listen(const Settings& settings);

  // Such as "nvme-port=4420".
  std::string ports() const;
  std::vector<std::string> connect_commands();

 private:
  nvmf::Target target_;
  RdmaListening rdma_listening_;
  Endpoints bound_;
};

}  // namespace casement::cli
