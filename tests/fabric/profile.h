#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace casement::fabric {

// What a device can do, and its quirks. Start from a function below and alter any field.
struct Profile {
  ibv_transport_type transport = IBV_TRANSPORT_IB;
  unsigned device_cap_flags = 0;  // also decides which types of window can be allocated
  uint32_t vendor_id = 0;
  uint32_t vendor_error = 0;  // in every failed completion
  int max_qp_wr = 16384;
  int max_cqe = 1 << 22;
  int max_sge = 30;
  int max_sge_rd = 30;
  uint8_t max_rd_atom = 16;

  uint32_t max_inline_data = 0;                  // asking for more fails queue pair creation
  uint32_t inline_rounds_up_above = UINT32_MAX;  // asking for more is granted max_inline_data
  uint32_t inline_hangs_above = UINT32_MAX;      // a longer inline request stops the send queue

  unsigned receive_flags = 0;                    // wc_flags of every Receive
  unsigned invalidation_flag = IBV_WC_WITH_INV;  // added when the Send invalidated a key
  bool local_invalidate = true;
  bool invalidate_key_in_rdma_rkey = false;  // Send With Invalidate ignores invalidate_rkey
  bool invalidates_regions = false;          // Send With Invalidate disables a plain region
  bool read_sink_needs_remote_write = false;
  bool raises_qp_events = true;     // async events when the peer's request fails here
  bool purges_completions = false;  // destroying a queue pair removes its unpolled completions
  bool flushes_receives = true;     // on entering the error state

  // Faults that no profile below has, for testing what is meant to find them.
  bool ignores_window_bounds = false;
  bool ignores_invalidation = false;  // a window stays bound

  bool direct_verbs = false;  // mlx5dv
  bool devx = true;           // with direct verbs: whether the kernel grants DEVX contexts
  bool key_tags = true;       // and whether it lets indirect keys change their tags
};

inline Profile mlx5() {
  return {.device_cap_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                              IBV_DEVICE_UD_IP_CSUM | IBV_DEVICE_RAW_IP_CSUM,
          .vendor_id = 0x02c9,
          .max_inline_data = 828,
          .purges_completions = true,
          .direct_verbs = true};
}

inline Profile mlx4() {
  Profile profile = mlx5();
  profile.direct_verbs = false;
  profile.max_inline_data = 928;
  profile.inline_rounds_up_above = 512;
  profile.inline_hangs_above = 912;
  profile.receive_flags = IBV_WC_IP_CSUM_OK;
  return profile;
}

inline Profile iwarp() {
  return {.transport = IBV_TRANSPORT_IWARP,
          .max_sge = 6,
          .max_sge_rd = 1,
          .max_rd_atom = 128,
          .max_inline_data = 80,
          .invalidation_flag = 0,
          .local_invalidate = false,
          .invalidate_key_in_rdma_rkey = true,
          .invalidates_regions = true,
          .read_sink_needs_remote_write = true};
}

inline Profile rxe() {
  return {.device_cap_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
          .max_cqe = 32767,
          .max_sge = 32,
          .max_sge_rd = 32,
          .max_rd_atom = 128,
          .max_inline_data = 512,
          .invalidation_flag = 0x4,  // the kernel's bit, which elsewhere means a good checksum
          .raises_qp_events = false};
}

}  // namespace casement::fabric
