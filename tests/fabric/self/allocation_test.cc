// Tests of the product count allocations for each request, so the fabric must add none.
#include <cstdlib>

#include "tests/fabric/self/pair.h"

namespace {
thread_local size_t allocations = 0;
}  // namespace

// Out of line, or g++ sees free() called on the result of new.
[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations;
  void* memory = std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}

namespace casement::fabric {
namespace {

TEST(SteadyState, AllocatesNothing) {
  Pair pair;
  End& client = pair.client;
  End& server = pair.server;
  ibv_mw* mw = client.window(IBV_MW_TYPE_2);
  ibv_sge data = server.sge(0, 10);
  ibv_sge buffer = client.sge(0, 10);
  ibv_recv_wr receive{.sg_list = &buffer, .num_sge = 1};
  constexpr size_t kRounds = 20000;  // enough to wrap the log of remote accesses
  const size_t before = allocations;
  ASSERT_NE(before, 0);
  for (size_t round = 0; round < kRounds; ++round) {
    ibv_recv_wr* bad_receive = nullptr;
    ibv_post_recv(client.id->qp, &receive, &bad_receive);
    client.bind(mw, client.mr);
    ibv_req_notify_cq(client.cq, 0);
    ibv_send_wr reply = invalidating(IBV_WR_SEND_WITH_INV, mw->rkey);
    ibv_send_wr write = writing(mw->rkey, client.at(100));
    reply.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    write.next = &reply;
    write.sg_list = reply.sg_list = &data;
    write.num_sge = reply.num_sge = 1;
    ibv_send_wr* bad_send = nullptr;
    ibv_post_send(server.id->qp, &write, &bad_send);
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    ASSERT_EQ(ibv_get_cq_event(client.completions, &cq, &context), 0);
    ibv_ack_cq_events(cq, 1);
    ASSERT_EQ(client.next().status, IBV_WC_SUCCESS);
    ASSERT_EQ(server.next().status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(pair.counters().remote_invalidations, kRounds);
}

}  // namespace
}  // namespace casement::fabric
