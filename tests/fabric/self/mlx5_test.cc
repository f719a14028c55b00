#include <infiniband/mlx5dv.h>

#include "tests/fabric/self/pair.h"

namespace casement::fabric {
namespace {

constexpr uint32_t kTags = MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG;

// A client whose queue pair comes from mlx5dv_create_qp, once the server has answered.
struct DirectPair : OneDevice {
  DirectPair() {
    const Listener listener;
    client.resolve("192.0.2.1", listener.port());
    client.create_qp();
    rdma_destroy_qp(client.id);
    qp = create_qp(MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE);
    EXPECT_EQ(move_to(IBV_QPS_INIT), 0);
    rdma_conn_param param{.responder_resources = 1, .initiator_depth = 1, .qp_num = qp->qp_num};
    EXPECT_EQ(rdma_connect(client.id, &param), 0);
    server.adopt(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    server.create_qp();
    EXPECT_EQ(rdma_accept(server.id, &param), 0);
    client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  }
  ~DirectPair() {
    if (key != nullptr) mlx5dv_destroy_mkey(key);
    ibv_destroy_qp(qp);
  }

  ibv_qp* create_qp(uint32_t flags) const {
    ibv_qp_init_attr_ex common{.send_cq = client.cq,
                               .recv_cq = client.cq,
                               .cap = {kDepth, kDepth, 1, 1, 64},
                               .qp_type = IBV_QPT_RC,
                               .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                               .pd = client.pd};
    mlx5dv_qp_init_attr direct{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
                                            MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                               .create_flags = flags,
                               .send_ops_flags = MLX5DV_QP_EX_WITH_MR_LIST};
    return mlx5dv_create_qp(client.id->verbs, &common, &direct);
  }
  int move_to(ibv_qp_state state) const {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    EXPECT_EQ(rdma_init_qp_attr(client.id, &attributes, &mask), 0);
    return ibv_modify_qp(qp, &attributes, mask);
  }
  void establish(uint32_t key_flags = 0, bool init_again = true) {
    EXPECT_TRUE(!init_again || move_to(IBV_QPS_INIT) == 0);
    EXPECT_EQ(move_to(IBV_QPS_RTR), 0);
    EXPECT_EQ(move_to(IBV_QPS_RTS), 0);
    EXPECT_EQ(rdma_establish(client.id), 0);
    server.expect(RDMA_CM_EVENT_ESTABLISHED);
    mlx5dv_mkey_init_attr wanted{client.pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | key_flags, 1};
    key = mlx5dv_create_mkey(&wanted);
  }
  // Makes bytes 100 to 109 writable.
  int map(unsigned flags = IBV_SEND_INLINE) const {
    ibv_qp_ex* extended = ibv_qp_to_qp_ex(qp);
    ibv_wr_start(extended);
    extended->wr_flags = flags;
    ibv_sge entry = client.sge(100, 10);
    mlx5dv_wr_mr_list(mlx5dv_qp_ex_from_ibv_qp_ex(extended), key, kLocal | kWrite, 1, &entry);
    return ibv_wr_complete(extended);
  }

  End client;
  End server;
  ibv_qp* qp = nullptr;
  mlx5dv_mkey* key = nullptr;
};

TEST(DirectVerbs, KeysCountFromZeroAndAreMappedOnce) {
  DirectPair pair;
  pair.establish();
  ASSERT_EQ(pair.map(), 0);
  pair.server.memory[0] = 'x';
  EXPECT_EQ(pair.server.run(writing(pair.key->rkey, 9), {pair.server.sge(0, 1)}), IBV_WC_SUCCESS);
  EXPECT_EQ(pair.client.memory[109], 'x');
  EXPECT_FALSE(pair.reachable(pair.key->rkey, 10, 1, kWrite));
  EXPECT_FALSE(pair.reachable(pair.key->rkey, pair.client.at(100), 1, kWrite));
  pair.map();
  pair.expect_violation("was not invalidated");
}

TEST(DirectVerbs, MappingNeedsInlineAndANewTagNeedsItsFlag) {
  DirectPair pair;
  pair.establish();
  EXPECT_EQ(pair.map(0), EOPNOTSUPP);
  pair.expect_violation("without IBV_SEND_INLINE");
  ++pair.key->lkey;
  EXPECT_EQ(pair.map(), EOPNOTSUPP);
  pair.expect_violation("without UPDATE_TAG");
}

TEST(DirectVerbs, RemoteInvalidationNeedsItsFlag) {
  DirectPair pair;
  pair.establish(kTags);
  pair.map();
  ibv_recv_wr receive{};
  ibv_recv_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_recv(pair.qp, &receive, &bad), 0);
  EXPECT_EQ(pair.server.run(invalidating(IBV_WR_SEND_WITH_INV, pair.key->rkey)),
            IBV_WC_REM_INV_REQ_ERR);
}

TEST(DirectVerbs, ThePeerHasNoRightsUnlessInitIsRepeated) {
  DirectPair pair;
  pair.establish(kTags, false);
  ASSERT_EQ(pair.map(), 0);
  EXPECT_FALSE(pair.reachable(pair.key->rkey, 0, 1, kWrite));
}

TEST(DirectVerbs, QueuePairsAreMadeAndConnectedByTheRules) {
  DirectPair pair;
  EXPECT_EQ(pair.create_qp(0), nullptr);
  pair.expect_violation("scatter to CQE");
  EXPECT_EQ(pair.move_to(IBV_QPS_RTS), EINVAL);
  pair.expect_violation("out of order");
  EXPECT_EQ(rdma_establish(pair.client.id), -1);
  pair.expect_violation("before the queue pair was ready");
}

}  // namespace
}  // namespace casement::fabric
