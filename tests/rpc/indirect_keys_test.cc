#include "tests/rpc/rig.h"

namespace casement::rpc {
namespace {

using fabric::Counters;
using testing::HasSubstr;

Task<> echo_and_keep(Client& client, size_t size, Result<>& result) {
  result = co_await echo(client, kEchoBulk, size);
}

class IndirectKeys : public Rig {
 protected:
  Client& connect_frmr() { return connect(over_rdma(transport::Strategy::kFrmr)); }

  // What one call with a Read chunk and a Write chunk adds to a counter.
  uint64_t cost(Client& client, uint64_t Counters::* counter) {
    const uint64_t before = fabric.counters().*counter;
    EXPECT_OK(block_on(echo(client, kEchoBulk, 9000)));
    return fabric.counters().*counter - before;
  }

  // Returns the log.
  std::string expect_portable_form() {
    testing::internal::CaptureStderr();
    Client& client = connect_frmr();
    const std::string log = testing::internal::GetCapturedStderr();
    EXPECT_EQ(cost(client, &Counters::registrations), 2);
    EXPECT_EQ(fabric.counters().key_mappings, 0);
    EXPECT_EQ(fabric.counters().remote_invalidations, 0);
    return log;
  }
};

TEST_F(IndirectKeys, ReplaceRegistrationAndLetTheServerInvalidate) {
  start();
  Client& client = connect_frmr();
  EXPECT_EQ(cost(client, &Counters::registrations), 0);
  EXPECT_EQ(cost(client, &Counters::key_mappings), 2);
  EXPECT_EQ(cost(client, &Counters::remote_invalidations), 1);
  EXPECT_EQ(cost(client, &Counters::local_invalidations), 1);
  EXPECT_EQ(fabric.counters().live_keys, 2);
  block_on(client.close());
  EXPECT_EQ(fabric.counters().live_keys, 0);
}

TEST_F(IndirectKeys, ReachOnlyTheirBytesFromZeroAndNeverALaterCalls) {
  start();
  ClientOptions options = over_rdma(transport::Strategy::kFrmr);
  options.segment_bytes = 5000;
  Client& client = connect(options);
  std::vector<fabric::RemoteAccess> earlier;
  std::atomic<int> checked = 0;
  fabric.before_remote_access([&](const fabric::RemoteAccess& now) {
    EXPECT_THAT(now.address, testing::AnyOf(0, 5000));
    EXPECT_TRUE(fabric.reachable(now.rkey, 0, 9001, now.access));
    EXPECT_FALSE(fabric.reachable(now.rkey, 1, 9001, now.access));
    EXPECT_FALSE(fabric.reachable(now.rkey, 0, 1,
                                  now.access ^ (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)));
    for (const auto& old : earlier) EXPECT_FALSE(fabric.reachable(old.rkey, 0, 1, old.access));
    ++checked;
  });
  for (int round = 0; round < 3; ++round) {
    EXPECT_OK(block_on(echo(client, kEchoBulk, 9001)));
    earlier = fabric.remote_accesses();
  }
  fabric.before_remote_access(nullptr);
  EXPECT_EQ(checked, 12);
}

TEST_F(IndirectKeys, KeepTheirOrderWithInvalidationsUntilTheTagsWrap) {
  start();
  Client& client = connect_frmr();
  std::vector<Result<>> results(1200);
  TaskGroup calls;
  for (size_t index = 0; index < results.size(); ++index) {
    calls.spawn(echo_and_keep(client, 200000 + index, results[index]));
  }
  block_on(calls.join());
  for (const Result<>& result : results) EXPECT_OK(result);
  EXPECT_EQ(fabric.counters().key_mappings, 2 * results.size());
}

TEST_F(IndirectKeys, ARefusedKeyFailsOnlyItsCall) {
  start();
  Client& client = connect_frmr();
  fabric.fail(fabric::Call::kCreateKey, 2, EIO);
  EXPECT_THAT(block_on(echo(client, kEchoBulk, 9000)).error().message(),
              HasSubstr("cannot create an indirect key"));
  EXPECT_OK(block_on(echo(client, kEchoBulk, 9000)));
}

TEST_F(IndirectKeys, ARefusedMappingClosesTheConnection) {
  start();
  Client& client = connect_frmr();
  fabric.fail(fabric::Call::kPostSend, 2, EIO);
  EXPECT_THAT(block_on(echo(client, kEchoBulk, 9000)).error().message(),
              HasSubstr("cannot program an indirect key"));
  EXPECT_EQ(fabric.counters().live_keys, 0);
}

TEST_F(IndirectKeys, ARefusedConnectionLeavesNothingBehind) {
  start();
  stop();
  EXPECT_EQ(block_on(Client::connect(over_rdma(transport::Strategy::kFrmr))).error().code,
            ECONNREFUSED);
  EXPECT_EQ(fabric.counters().live_qps, 0);
}

TEST_F(IndirectKeys, FallBackWithoutDevx) {
  fabric::Profile profile = fabric::mlx5();
  profile.devx = false;
  start(profile);
  EXPECT_THAT(expect_portable_form(), HasSubstr("hca0 refused an indirect key (Invalid argument)"));
}

TEST_F(IndirectKeys, FallBackWhereTagsCannotChange) {
  fabric::Profile profile = fabric::mlx5();
  profile.key_tags = false;
  start(profile);
  EXPECT_THAT(expect_portable_form(), HasSubstr("indirect key (Operation not supported)"));
}

TEST_F(IndirectKeys, FallBackWhenTheQueuePairIsRefused) {
  start();
  fabric.fail(fabric::Call::kCreateQp, 1, EOPNOTSUPP);
  EXPECT_THAT(expect_portable_form(), HasSubstr("refused a queue pair for indirect keys"));
}

TEST_F(IndirectKeys, AreNotTriedOnOtherDevices) {
  start(fabric::mlx4());
  EXPECT_EQ(expect_portable_form(), "");
}

}  // namespace
}  // namespace casement::rpc
