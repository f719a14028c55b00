#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "core/result.h"

namespace casement::cli {

struct RdmaEvent {
  std::string name;  // such as REGISTER or PORT_DOWN
  std::string device;
  std::optional<uint32_t> port;
  std::string netdev;
};

// Reports events until it cannot, and returns why.
Error watch_rdma_events(const std::function<void(const RdmaEvent&)>& report);

}  // namespace casement::cli
