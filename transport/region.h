#pragma once

#include "transport/device.h"

namespace casement::transport {

// How much more this process may register. SIZE_MAX if there is no limit.
size_t lockable_bytes();

// Registered memory.
class Region {
 public:
  Region() = default;
  static Result<Region> create(const Device& device, ConstBytes bytes, unsigned access);

  ibv_mr* get() const { return region_.get(); }
  uint32_t local_key() const { return region_->lkey; }
  uint32_t remote_key() const { return region_->rkey; }
  bool holds(ConstBytes bytes) const;

 private:
  static void deregister(ibv_mr* region);

  Owned<ibv_mr, deregister> region_;
};

inline uint64_t address_of(ConstBytes bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); }

}  // namespace casement::transport
