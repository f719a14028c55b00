#pragma once

#include <rdma/rdma_cma.h>

#include "transport/device.h"

struct mlx5dv_mkey;  // NOLINT(readability-identifier-naming): rdma-core's

// What mlx5's direct verbs add: keys that a work request programs, and queue pairs that can post
// it.
namespace casement::transport::mlx5 {

void destroy_key(mlx5dv_mkey* key);
using Key = Owned<mlx5dv_mkey, destroy_key>;

// Null, with errno set, if the device refuses.
Key create_key(const Device& device);

// The connecting end of a connection. librdmacm cannot create such a queue pair, so it is not the
// id's own, and its changes of state fall to us.
class Queues : Pinned {
 public:
  // Ready for Receives. Null if the device is no mlx5, or refuses, which is logged.
  static std::unique_ptr<Queues> create(const Device& device, rdma_cm_id* id,
                                        const ibv_qp_init_attr& attributes);

  ibv_qp* get() const { return queues_.get(); }

  // These return 0 or an errno value.
  // Completes the connection, after RDMA_CM_EVENT_CONNECT_RESPONSE.
  int establish();
  // Posts a signalled request that gives the key a new value, and points it at `bytes`.
  int map(uint64_t request_id, mlx5dv_mkey& key, ibv_sge bytes, unsigned access);

  static uint32_t value_of(const mlx5dv_mkey& key);
  // Stops all work, as rdma_disconnect() does for an id's own queue pair.
  void halt();

 private:
  int move_to(ibv_qp_state state);

  rdma_cm_id* id_ = nullptr;
  Owned<ibv_qp, ibv_destroy_qp> queues_;
};

}  // namespace casement::transport::mlx5
