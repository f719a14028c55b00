#include <rapidcheck.h>

#include "rpc/reply_cache.h"
#include "tests/rpc/raw_peer.h"

namespace casement::rpc {
namespace {

using TcpWire = Rig;

TEST_F(TcpWire, RecordsMayBeFragmentedAnywhere) {
  start();
  RawTcpPeer peer(tcp_address);
  EXPECT_TRUE(rc::check([&](const std::vector<uint8_t>& cuts) {
    const Data data = pattern(*rc::gen::inRange<size_t>(0, 3000));
    const Data call = echo_call(1, kEchoBulk, data);
    ConstBytes rest = call;
    for (const size_t cut : cuts) {
      const size_t length = std::min(cut, rest.size());
      peer.send_bytes(encode_words({static_cast<uint32_t>(length)}));
      peer.send_bytes(rest.first(length));
      rest = rest.subspan(length);
    }
    peer.send({rest.begin(), rest.end()});
    RC_ASSERT((peer.receive() == echo_reply(1, data)));
  }));
}

TEST_F(TcpWire, BadCallsGetTheErrorsOfRfc5531) {
  start();
  RawTcpPeer peer(tcp_address);
  const auto expect = [&peer](const std::vector<uint32_t>& call,
                              const std::vector<uint32_t>& reply) {
    peer.send(encode_words(call));
    EXPECT_EQ(peer.receive(), encode_words(reply));
  };
  expect({1, 0, 2, kEchoProgram, 1, 0, 0, 0, 0, 0}, {1, 1, 0, 0, 0, 0});
  expect({2, 0, 2, 100227, 3, 0, 0, 0, 0, 0}, {2, 1, 0, 0, 0, 1});
  expect({3, 0, 2, kEchoProgram, 4, 0, 0, 0, 0, 0}, {3, 1, 0, 0, 0, 2, 1, 1});
  expect({4, 0, 2, kEchoProgram, 1, 99, 0, 0, 0, 0}, {4, 1, 0, 0, 0, 3});
  expect({5, 0, 2, kEchoProgram, 1, kEchoBulk, 0, 0, 0, 0, 0xfffffffd}, {5, 1, 0, 0, 0, 4});
  expect({6, 0, 3, kEchoProgram, 1, 0, 0, 0, 0, 0}, {6, 1, 1, 0, 2, 2});
  expect({7, 0, 2, kEchoProgram, 1, 1, 6, 0, 0, 0}, {7, 1, 1, 1, 1});  // RPCSEC_GSS
  std::vector<uint32_t> crowded = {8, 0, 2, kEchoProgram, 1, 1, 1, 22 * 4, 0, 0, 0, 0, 17};
  crowded.resize(crowded.size() + 17 + 2);
  expect(crowded, {8, 1, 1, 1, 1});
}

TEST_F(TcpWire, WhatIsNotRpcClosesTheConnection) {
  start();
  for (const Data& bytes :
       {encode_words({0x80000000U | (kMaxMessageBytes + 1)}), encode_words({0x47455420}),
        encode_words({0x80000000U}), encode_words({0x80000008U, 1, 1}),
        Data((RecordReader::kMaxFragments + 1) * kXdrUnit)}) {
    RawTcpPeer peer(tcp_address);
    peer.send_bytes(bytes);
    EXPECT_EQ(peer.receive(), std::nullopt);
  }
}

TEST_F(TcpWire, AnAddressThatIsNotAllowedIsDenied) {
  server_options.allow = {*transport::Subnet::parse("192.0.2.0/24")};
  start();
  Result<> result = block_on(echo(connect(over_tcp()), kEchoPlain, 1));
  ASSERT_FALSE(result);
  EXPECT_EQ(result.error().code, EACCES);
  EXPECT_EQ(program.arrivals, 0);
}

TEST_F(TcpWire, ConnectionsPastTheLimitAreRefused) {
  server_options.max_connections = 1;
  start();
  Client& first = connect(over_tcp());
  EXPECT_OK(block_on(echo(first, kEchoPlain, 1)));
  EXPECT_EQ(RawTcpPeer(tcp_address).receive(), std::nullopt);
  EXPECT_FALSE(block_on(Client::connect(over_rdma())));
  EXPECT_OK(block_on(echo(first, kEchoPlain, 1)));
}

TEST_F(TcpWire, APeerThatStallsInARecordLosesItsMemoryToOthers) {
  threads = 1;
  start(fabric::mlx5(), kMiB);
  RawTcpPeer stalled(tcp_address);
  // The reply shows that the server has gone on to the mark that follows the call.
  stalled.send_bytes(
      encode_words({0x80000028U, 1, 0, 2, kEchoProgram, 1, 0, 0, 0, 0, 0, 0x80000000U | kMiB}));
  ASSERT_TRUE(stalled.receive());
  EXPECT_OK(block_on(echo(connect(over_tcp()), kEchoBulk, kMiB)));
  EXPECT_EQ(stalled.receive(), std::nullopt);
}

TEST_F(TcpWire, AResentCallGetsItsFirstReplyHoweverBusyOthersAre) {
  start();
  const Data data = pattern(5);
  const auto run_number = [&](RawTcpPeer& peer, uint32_t xid, const Data& argument, uint32_t run) {
    peer.send(echo_call(xid, kEchoOnce, argument));
    EXPECT_EQ(peer.receive(), echo_reply(xid, argument, run));
  };
  std::optional<RawTcpPeer> peer(tcp_address);
  run_number(*peer, 1, data, 1);
  peer.emplace(tcp_address);
  constexpr uint32_t kLast = ReplyCache::kRepliesPerConnection + 10;
  for (uint32_t xid = 2; xid <= kLast; ++xid) run_number(*peer, xid, data, xid);
  run_number(*peer, 1, data, 1);
  run_number(*peer, kLast, data, kLast);
  run_number(*peer, 1, pattern(6), kLast + 1);  // another call that happens to share the XID
  run_number(*peer, 2, data, kLast + 2);        // forgotten by its own connection
}

TEST_F(TcpWire, AResentCallWaitsForTheFirstToEnd) {
  start();
  const Data call = echo_call(1, kEchoGated, {});
  RawTcpPeer(tcp_address).send(call);
  run_until_true([&] { return program.arrivals == 1; });
  RawTcpPeer second(tcp_address);
  second.send(call);
  second.send(echo_call(2, kEchoPlain, {}));
  EXPECT_EQ(second.receive(), echo_reply(2, {}));
  program.open_gate();
  EXPECT_EQ(second.receive(), echo_reply(1, {}, 1));
  EXPECT_EQ(program.runs, 1);
}

TEST_F(TcpWire, DrainDeliversItsRepliesThoughMoreCallsHaveCome) {
  server_options.max_credits = 1;
  start();
  RawTcpPeer peer(tcp_address);
  peer.send(echo_call(1, kEchoGated, pattern(kMiB)));
  run_until_true([&] { return program.arrivals == 1; });
  peer.send(echo_call(2, kEchoPlain, {}));  // stays unread in the server's socket
  TaskGroup drain;
  drain.spawn(server->drain());
  program.open_gate();
  // Time for a server that does not wait to close its socket.
  block_on(sleep_for(std::chrono::milliseconds(200)));
  EXPECT_TRUE(peer.receive() == echo_reply(1, pattern(kMiB), 1));
  block_on(drain.join());
}

}  // namespace
}  // namespace casement::rpc
