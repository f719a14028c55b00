#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace casement::cli {

struct NamespaceArgument {
  std::string path;
  std::optional<uint64_t> size;
};

// The flags of `casement serve`, as typed.
struct ServeOptions {
  std::string directory;            // empty means that only blocks are served
  std::vector<std::string> listen;  // empty means loopback
  uint16_t nfs_port = 2049;
  uint16_t rdma_port = 20049;
  std::vector<std::string> allow;  // empty means the subnets of the listen addresses
  unsigned lease_seconds = 90;
  bool read_only = false;
  bool no_root_squash = false;
  bool insecure = false;
  bool no_rpcbind = false;
  bool direct = false;
  bool verbose = false;
  std::string state_directory;  // empty means the export's default
  unsigned threads = 0;         // 0 means the default

  std::vector<NamespaceArgument> namespaces;
  uint32_t block_bytes = 512;
  std::string nqn;  // empty means the state directory's
  uint16_t nvme_port = 4420;
  std::vector<std::string> allowed_hosts;  // empty means any
};

// Serves until SIGTERM or SIGINT. Throws std::runtime_error if it cannot start.
void serve(const ServeOptions& options);

}  // namespace casement::cli
