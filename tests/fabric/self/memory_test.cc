#include "tests/fabric/self/pair.h"

namespace casement::fabric {
namespace {

TEST(Region, GrantsExactlyItsBytesAndRights) {
  Pair pair;
  const ibv_mr* mr = pair.client.region(kRead);
  const uint64_t start = pair.client.at(0);
  EXPECT_TRUE(pair.reachable(mr->rkey, start, 4096, kRead));
  EXPECT_FALSE(pair.reachable(mr->rkey, start - 1, 1, kRead));
  EXPECT_FALSE(pair.reachable(mr->rkey, start + 1, 4096, kRead));
  EXPECT_FALSE(pair.reachable(mr->rkey, start + 1, UINT64_MAX, kRead));
  EXPECT_FALSE(pair.reachable(mr->rkey, start, 1, kWrite));
  EXPECT_FALSE(pair.reachable(mr->lkey, start, 1, kRead));
}

TEST(Region, OfAnotherDomainIsRefusedAndFailsBothEnds) {
  Pair pair;
  const ibv_mr* own = pair.server.region(kRead);
  pair.client.receive({});
  EXPECT_EQ(pair.server.run(reading(own->rkey, pair.server.at(0)), {pair.server.sge(8, 1)}),
            IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(pair.client.next().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(pair.counters().remote_access_errors, 1);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(pair.client.id->verbs, &event), 0);
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(ibv_destroy_qp(pair.client.id->qp), EBUSY);
  pair.expect_violation("unacknowledged");
  ibv_ack_async_event(&event);
}

TEST(Region, BoundsLocalAccess) {
  Pair pair;
  EXPECT_EQ(pair.client.run(sending(), {pair.client.sge(4095, 2)}), IBV_WC_LOC_PROT_ERR);
  pair.expect_violation("lkey");
}

TEST(Region, CountsAgainstLockedMemoryAndCanBeMadeToFail) {
  Pair pair;
  const auto reg = [&] { return ibv_reg_mr(pair.client.pd, pair.client.memory.data(), 1, 0); };
  EXPECT_EQ(pair.counters().pinned_bytes, 8192);
  pair.limit_locked_memory(8192 + 4095);
  EXPECT_EQ(reg(), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  pair.limit_locked_memory(1 << 20);
  pair.fail(Call::kRegister, 2, EAGAIN);
  EXPECT_NE(pair.client.region(0), nullptr);
  EXPECT_EQ(reg(), nullptr);
  EXPECT_EQ(errno, EAGAIN);
  EXPECT_NE(pair.client.region(0), nullptr);
}

struct Type2 : testing::Test {
  bool open() const { return pair.reachable(mw->rkey, client.at(100), 10, kWrite); }
  Pair pair;
  End& client = pair.client;
  ibv_mw* mw = client.window(IBV_MW_TYPE_2);
};

TEST_F(Type2, GrantsExactlyItsBytesUntilInvalidated) {
  ASSERT_EQ(client.bind(mw, client.mr), IBV_WC_SUCCESS);
  EXPECT_FALSE(pair.reachable(mw->rkey, client.at(99), 1, kWrite));
  EXPECT_FALSE(pair.reachable(mw->rkey, client.at(100), 11, kWrite));
  EXPECT_FALSE(pair.reachable(mw->rkey, client.at(100), 1, kRead));
  pair.server.memory[0] = 'x';
  EXPECT_EQ(pair.server.run(writing(mw->rkey, client.at(109)), {pair.server.sge(0, 1)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(client.memory[109], 'x');
  const uint32_t old_key = mw->rkey;
  EXPECT_EQ(client.run(invalidating(IBV_WR_LOCAL_INV, old_key)), IBV_WC_SUCCESS);
  EXPECT_FALSE(open());
  ASSERT_EQ(client.bind(mw, client.mr), IBV_WC_SUCCESS);
  EXPECT_TRUE(open());
  EXPECT_FALSE(pair.reachable(old_key, client.at(100), 1, kWrite));
}

TEST_F(Type2, NeedsAParentWithMwBind) {
  EXPECT_EQ(client.bind(mw, client.region(kLocal)), IBV_WC_MW_BIND_ERR);
  pair.expect_violation("without MW_BIND");
}

TEST_F(Type2, NeedsAWritableParentToBeWritable) {
  EXPECT_EQ(client.bind(mw, client.region(kBind)), IBV_WC_MW_BIND_ERR);
  pair.expect_violation("without LOCAL_WRITE");
}

TEST_F(Type2, StaysInsideItsParent) {
  EXPECT_EQ(client.bind(mw, client.mr, 3997), IBV_WC_MW_BIND_ERR);
  pair.expect_violation("beyond the region");
}

TEST_F(Type2, IsNotReboundWhileBound) {
  client.bind(mw, client.mr);
  EXPECT_EQ(client.bind(mw, client.mr), IBV_WC_MW_BIND_ERR);
  pair.expect_violation("not invalidated");
}

TEST_F(Type2, NeedsItsKeyKeptUpToDate) {
  client.bind(mw, client.mr);
  EXPECT_EQ(client.run(invalidating(IBV_WR_LOCAL_INV, mw->rkey--)), IBV_WC_SUCCESS);
  EXPECT_EQ(client.bind(mw, client.mr), IBV_WC_MW_BIND_ERR);
  pair.expect_violation("stale");
}

TEST_F(Type2, IsInvalidatedOnce) {
  client.bind(mw, client.mr);
  EXPECT_EQ(client.run(invalidating(IBV_WR_LOCAL_INV, mw->rkey)), IBV_WC_SUCCESS);
  EXPECT_EQ(client.run(invalidating(IBV_WR_LOCAL_INV, mw->rkey)), IBV_WC_LOC_QP_OP_ERR);
  EXPECT_THAT(pair.take_violations(), testing::Contains("window invalidated twice"));
}

TEST_F(Type2, PinsItsParentAndQueuePair) {
  client.bind(mw, client.mr);
  EXPECT_EQ(ibv_dereg_mr(client.mr), EBUSY);
  pair.expect_violation("bound window");
  EXPECT_EQ(ibv_destroy_qp(client.id->qp), EBUSY);
  pair.expect_violation("bound type 2 windows");
}

TEST_F(Type2, IsTiedToItsQueuePair) {
  const Listener listener;
  End second;
  End peer;
  second.resolve("192.0.2.1", listener.port());
  ibv_qp_init_attr wanted{.send_cq = client.cq, .recv_cq = client.cq, .qp_type = IBV_QPT_RC};
  ASSERT_EQ(rdma_create_qp(second.id, client.pd, &wanted), 0);
  ASSERT_EQ(rdma_connect(second.id, nullptr), 0);
  peer.adopt(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  peer.create_qp();
  ASSERT_EQ(rdma_accept(peer.id, nullptr), 0);
  client.bind(mw, client.mr);
  EXPECT_EQ(peer.run(writing(mw->rkey, client.at(100)), {peer.sge(0, 1)}), IBV_WC_REM_ACCESS_ERR);
  pair.break_newest_connection();
  EXPECT_TRUE(open());
}

TEST(Type1, IsRevokedOnlyByAnEmptyBind) {
  Pair pair;
  End& client = pair.client;
  ibv_mw* mw = client.window(IBV_MW_TYPE_1);
  ibv_mw_bind bind{.bind_info = {client.mr, client.at(100), 10, kRead}};
  ibv_mw_bind revoke{};
  ASSERT_EQ(ibv_bind_mw(client.id->qp, mw, &bind), 0);
  const uint32_t key = mw->rkey;
  EXPECT_EQ(ibv_bind_mw(client.id->qp, mw, &revoke), EINVAL);
  pair.expect_violation("without a region");
  EXPECT_TRUE(pair.reachable(key, client.at(100), 10, kRead));
  revoke.bind_info.mr = client.mr;
  ASSERT_EQ(ibv_bind_mw(client.id->qp, mw, &revoke), 0);
  EXPECT_FALSE(pair.reachable(key, client.at(100), 1, kRead));
  ASSERT_EQ(ibv_bind_mw(client.id->qp, mw, &bind), 0);
  EXPECT_EQ(client.run(invalidating(IBV_WR_LOCAL_INV, mw->rkey)), IBV_WC_LOC_QP_OP_ERR);
  pair.expect_violation("LOCAL_INV");
}

TEST(RemoteInvalidation, IsFlaggedAsEachDeviceDoes) {
  for (const auto& [profile, plain, invalidated] :
       {std::tuple{mlx5(), 0x0, 0x8}, {mlx4(), 0x4, 0xc}, {rxe(), 0x0, 0x4}}) {
    Pair pair(profile);
    End& client = pair.client;
    ibv_mw* mw = client.window(IBV_MW_TYPE_2);
    client.bind(mw, client.mr);
    client.receive({});
    client.receive({});
    pair.server.post(sending());
    pair.server.post(invalidating(IBV_WR_SEND_WITH_INV, mw->rkey));
    EXPECT_EQ(client.next().wc_flags, plain);
    const ibv_wc wc = client.next();
    EXPECT_EQ(wc.wc_flags, invalidated);
    EXPECT_EQ(wc.invalidated_rkey, mw->rkey);
    EXPECT_FALSE(pair.reachable(mw->rkey, client.at(100), 1, kWrite));
  }
}

TEST(RemoteInvalidation, OfARegionFailsTheReceive) {
  Pair pair;
  pair.client.receive({});
  pair.server.post(invalidating(IBV_WR_SEND_WITH_INV, pair.client.mr->rkey));
  EXPECT_EQ(pair.client.next().status, IBV_WC_REM_INV_REQ_ERR);
}

TEST(Iwarp, HasNoWindowsAndSilentlyDisablesRegions) {
  Pair pair(iwarp());
  End& client = pair.client;
  EXPECT_EQ(ibv_alloc_mw(client.pd, IBV_MW_TYPE_2), nullptr);
  EXPECT_EQ(client.post(invalidating(IBV_WR_LOCAL_INV, 0)), EINVAL);
  pair.expect_violation("LOCAL_INV");
  const uint32_t key = client.region(kRead)->rkey;
  client.receive({});
  pair.server.post({.opcode = IBV_WR_SEND_WITH_INV, .wr = {.rdma = {0, key}}});
  const ibv_wc wc = client.next();
  EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
  EXPECT_EQ(wc.wc_flags, 0);
  EXPECT_FALSE(pair.reachable(key, client.at(0), 1, kRead));
}

TEST(Iwarp, ReadsIntoOneRemotelyWritableSink) {
  Pair pair(iwarp());
  End& server = pair.server;
  const ibv_send_wr read = reading(pair.client.region(kRead)->rkey, pair.client.at(0));
  EXPECT_EQ(server.post(read, {server.sge(0, 1), server.sge(1, 1)}), EINVAL);
  pair.expect_violation("SGEs for an RDMA Read");
  EXPECT_EQ(server.run(read, {{server.at(0), 1, server.region(kLocal | kWrite)->lkey}}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(server.run(read, {server.sge(0, 1)}), IBV_WC_LOC_PROT_ERR);
  pair.expect_violation("access rights");
  pair.client.expect(RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace
}  // namespace casement::fabric
