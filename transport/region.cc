#include "transport/region.h"

#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace casement::transport {
namespace {

std::atomic<size_t> registered_bytes;

bool may_exceed_lock_limit() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  syscall(SYS_capget, &header, sets.data());
  return (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

}  // namespace

size_t lockable_bytes() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY || may_exceed_lock_limit()) return SIZE_MAX;
  return limit.rlim_cur - std::min(limit.rlim_cur, registered_bytes.load());
}

Result<Region> Region::create(const Device& device, ConstBytes bytes, unsigned access) {
  ibv_mr* made =
      ibv_reg_mr(device.domain(), const_cast<std::byte*>(bytes.data()), bytes.size(), access);
  if (made == nullptr) {
    return verb_failure(device,
                        fmt::format("register {} KiB", round_up(bytes.size(), kKiB) / kKiB));
  }
  registered_bytes += made->length;
  Region region;
  region.region_.reset(made);
  return region;
}

bool Region::holds(ConstBytes bytes) const {
  return lies_within(bytes, {static_cast<const std::byte*>(region_->addr), region_->length});
}

void Region::deregister(ibv_mr* region) {
  registered_bytes -= region->length;
  ibv_dereg_mr(region);
}

}  // namespace casement::transport
