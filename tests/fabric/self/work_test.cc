#include <poll.h>

#include <thread>

#include "tests/fabric/self/pair.h"

namespace casement::fabric {
namespace {

struct Posting : testing::Test {
  Pair pair;
  End& client = pair.client;
  End& server = pair.server;
};

TEST_F(Posting, GathersAndScatters) {
  std::ranges::copy(std::string_view("abc-de"), client.memory.begin());
  server.receive({server.sge(0, 2), server.sge(10, 8)});
  EXPECT_EQ(client.run(sending(), {client.sge(0, 3), client.sge(4, 2)}), IBV_WC_SUCCESS);
  EXPECT_EQ(server.next().byte_len, 5);
  EXPECT_STREQ(server.memory.data(), "ab");
  EXPECT_STREQ(&server.memory[10], "cde");
}

TEST_F(Posting, HeldDataIsReadLateUnlessInline) {
  server.receive({server.sge(0, 1)});
  server.receive({server.sge(1, 1)});
  pair.hold(Side::kClient);
  client.memory[0] = 'a';
  client.post(sending(IBV_SEND_INLINE), {{client.at(0), 1, 0}});
  client.post(sending(), {client.sge(0, 1)});
  client.memory[0] = 'b';
  EXPECT_TRUE(server.idle());
  EXPECT_EQ(pair.counters().waiting_work, 2);
  pair.release(Side::kClient);
  EXPECT_STREQ(server.memory.data(), "ab");
}

TEST_F(Posting, UnsignalledHoldsItsSlotUntilALaterCompletionIsPolled) {
  for (uint32_t i = 1; i < kDepth; ++i) ASSERT_EQ(client.post(writing(0, 0)), 0);
  ASSERT_EQ(client.post(writing(0, 0, IBV_SEND_SIGNALED)), 0);
  EXPECT_EQ(client.post(writing(0, 0)), ENOMEM);
  pair.expect_violation("send queue overflow");
  EXPECT_EQ(client.next().opcode, IBV_WC_RDMA_WRITE);
  for (uint32_t i = 0; i < kDepth; ++i) EXPECT_EQ(client.post(writing(0, 0)), 0);
}

TEST_F(Posting, BeyondTheQueuePairsLimitsIsRefused) {
  const std::vector<ibv_sge> three(3, client.sge(0, 1));
  EXPECT_EQ(client.post(sending(), three), EINVAL);
  pair.expect_violation("too many SGEs");
  EXPECT_EQ(client.receive(three), EINVAL);
  pair.expect_violation("too many SGEs");
  EXPECT_EQ(client.post(sending(IBV_SEND_INLINE), {client.sge(0, 65)}), EINVAL);
  pair.expect_violation("inline");
  for (uint32_t i = 0; i < kDepth; ++i) ASSERT_EQ(client.receive({}), 0);
  EXPECT_EQ(client.receive({}), ENOMEM);
  pair.expect_violation("receive queue overflow");
}

TEST_F(Posting, SendNeedsAReceive) {
  EXPECT_EQ(client.run(sending()), IBV_WC_RNR_RETRY_EXC_ERR);
  pair.expect_violation("no Receive");
  EXPECT_EQ(client.run(sending()), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Posting, SendMustFitItsReceive) {
  server.receive({server.sge(0, 7)});
  EXPECT_EQ(client.run(sending(), {client.sge(0, 8)}), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(server.next().status, IBV_WC_LOC_LEN_ERR);
  pair.expect_violation("longer than its Receive");
}

TEST_F(Posting, CanBeMadeToFail) {
  pair.fail(Call::kPostSend, 2, EIO);
  EXPECT_EQ(client.post(writing(0, 0)), 0);
  EXPECT_EQ(client.post(writing(0, 0)), EIO);
  EXPECT_EQ(pair.counters().rdma_writes, 1);
}

TEST_F(Posting, IsCancelledByDestroyingItsQueuePair) {
  server.receive({});
  pair.hold(Side::kClient);
  client.post(sending());
  rdma_destroy_qp(client.id);
  pair.release(Side::kClient);
  EXPECT_TRUE(server.idle());
  EXPECT_EQ(server.run(sending()), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Posting, IsLoggedAndShownToTheHookFirst) {
  const uint32_t key = client.region(kRead)->rkey;
  client.memory[7] = 'x';
  std::string seen;
  pair.before_remote_access([&](const RemoteAccess& access) {
    seen += pair.reachable(access.rkey, access.address, access.length, access.access) ? "y" : "n";
    if (seen.size() == 2) pair.break_all_connections();
  });
  EXPECT_EQ(server.run(reading(key, client.at(7)), {server.sge(0, 1)}), IBV_WC_SUCCESS);
  EXPECT_EQ(server.run(writing(key, client.at(7)), {server.sge(0, 1)}), IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(seen, "yn");
  EXPECT_EQ(server.memory[0], 'x');
  EXPECT_THAT(pair.remote_accesses(),
              testing::ElementsAre(testing::FieldsAre(key, client.at(7), 1, kRead)));
}

TEST_F(Posting, NotifiesOnceForEachArmingAndMustBeAcknowledged) {
  pollfd readable{.fd = client.completions->fd, .events = POLLIN};
  client.post(writing(0, 0, IBV_SEND_SIGNALED));
  ibv_req_notify_cq(client.cq, 0);
  EXPECT_EQ(poll(&readable, 1, 0), 0);
  const std::jthread poster([&] {
    client.post(writing(0, 0, IBV_SEND_SIGNALED));
    client.post(writing(0, 0, IBV_SEND_SIGNALED));
  });
  ASSERT_EQ(poll(&readable, 1, -1), 1);
  while (pair.counters().rdma_writes < 3) std::this_thread::yield();
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(client.completions, &cq, &context), 0);
  EXPECT_EQ(context, &client);
  EXPECT_EQ(poll(&readable, 1, 0), 0);
  EXPECT_EQ(ibv_get_cq_event(client.completions, &cq, &context), -1);
  EXPECT_EQ(errno, EAGAIN);
  rdma_destroy_qp(client.id);
  EXPECT_EQ(ibv_destroy_cq(cq), EBUSY);
  pair.expect_violation("unacknowledged");
  ibv_ack_cq_events(cq, 1);
}

TEST(CompletionQueue, Overruns) {
  Pair pair(mlx5(), {.cq_size = 1});
  pair.client.post(writing(0, 0, IBV_SEND_SIGNALED));
  EXPECT_THAT(pair.violations(), testing::IsEmpty());
  pair.client.post(writing(0, 0, IBV_SEND_SIGNALED));
  pair.expect_violation("overrun");
}

TEST(CompletionQueue, KeepsADestroyedQueuePairsEntriesOnSomeDevices) {
  for (const auto& [profile, purged] : {std::pair{mlx5(), true}, {rxe(), false}}) {
    Pair pair(profile);
    pair.client.post(writing(0, 0, IBV_SEND_SIGNALED));
    rdma_destroy_qp(pair.client.id);
    EXPECT_EQ(pair.client.idle(), purged);
  }
}

TEST(RdmaRead, NeedsResponderResources) {
  Pair pair(mlx5(), {.read_depth = 0});
  EXPECT_EQ(pair.server.run(reading(0, 0)), IBV_WC_REM_INV_REQ_ERR);
  pair.expect_violation("responder_resources");
}

TEST(InlineData, HangsMlx4Above912) {
  Pair pair(mlx4(), {.inline_size = 912});
  End& client = pair.client;
  EXPECT_EQ(client.granted_inline, 928);
  const ibv_send_wr write = writing(pair.server.region(kLocal | kWrite)->rkey, pair.server.at(0),
                                    IBV_SEND_INLINE | IBV_SEND_SIGNALED);
  EXPECT_EQ(client.run(write, {client.sge(0, 912)}), IBV_WC_SUCCESS);
  EXPECT_EQ(client.post(write, {client.sge(0, 913)}), 0);
  EXPECT_EQ(client.post(write, {client.sge(0, 1)}), 0);
  EXPECT_TRUE(client.idle());
  pair.expect_violation("hangs");
}

TEST(InlineData, Above512FailsCreationOnRxe) {
  const OneDevice fabric(rxe());
  End end;
  end.resolve("192.0.2.1", 1);
  EXPECT_EQ(end.create_qp(513), -1);
  EXPECT_EQ(end.create_qp(512), 0);
}

}  // namespace
}  // namespace casement::fabric
