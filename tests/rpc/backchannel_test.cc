#include "tests/rpc/raw_peer.h"

namespace casement::rpc {
namespace {

using namespace std::chrono_literals;

// Calls back a raw peer, on RDMA if the parameter is true.
class Callbacks : public Rig, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    start();
    if (GetParam()) {
      rdma.emplace(rdma_address, ConstBytes());
    } else {
      tcp.emplace(tcp_address);
    }
    expect_echo(1);
    channel = program.last_channel();
  }

  void TearDown() override {
    rdma.reset();
    tcp.reset();
    Rig::TearDown();
    block_on(calls.join());
  }

  static uint32_t xid_of(const Data& message) {
    uint32_t xid = 0;
    EXPECT_TRUE(Decoder(message).get(xid));
    return xid;
  }
  void send(const Data& message) {
    if (tcp) tcp->send(message);
    if (rdma) rdma->send({.xid = xid_of(message), .credits = 1}, message);
  }
  Data receive() {
    if (!rdma) return tcp.value().receive().value();
    const RawRdmaPeer::Received received = rdma->receive();
    EXPECT_EQ(received.header, (RdmaHeader{.xid = xid_of(received.payload), .credits = 1}));
    return received.payload;
  }
  void expect_echo(uint32_t xid) {
    send(echo_call(xid, kEchoPlain, pattern(9)));
    EXPECT_EQ(receive(), echo_reply(xid, pattern(9)));
  }

  // Callback `word` has that word as its arguments. Its answer lands in answers[word].
  Task<> call_back(uint32_t word, Clock::duration timeout) {
    const Data arguments = encode_words({word});
    const CallHeader header{.procedure = {77, 1, 2}};
    Result<Data> answer = co_await channel->call(header, arguments, timeout);
    answers.emplace(word, std::move(answer));
  }
  void begin(uint32_t word, Clock::duration timeout = 1h) { calls.spawn(call_back(word, timeout)); }
  uint32_t take_callback(uint32_t word) {
    const Data message = receive();
    EXPECT_EQ(message, encode_words({xid_of(message), CALL, 2, 77, 1, 2, 0, 0, 0, 0, word}));
    return xid_of(message);
  }
  void reply(uint32_t xid, uint32_t word) { send(encode_words({xid, REPLY, 0, 0, 0, 0, word})); }
  const Result<Data>& answer(uint32_t word) {
    run_until_true([&] { return answers.contains(word); });
    return answers.at(word);
  }

  std::optional<RawRdmaPeer> rdma;
  std::optional<RawTcpPeer> tcp;
  std::shared_ptr<Channel> channel;
  TaskGroup calls;
  std::map<uint32_t, Result<Data>> answers;
};

TEST_P(Callbacks, GoOneAtATimeBesideForwardCallsOfTheSameXid) {
  EXPECT_EQ(channel->is_rdma(), GetParam());
  for (uint32_t word = 0; word < 200; ++word) begin(word);
  for (uint32_t word = 0; word < 200; ++word) {
    const uint32_t xid = take_callback(word);
    expect_echo(xid);
    reply(xid, word + 1);
    EXPECT_EQ(answer(word).value(), encode_words({word + 1}));
  }
}

TEST_P(Callbacks, ALateReplyReturnsTheCreditAndReachesNobody) {
  begin(1, 1ms);
  const uint32_t late = take_callback(1);
  EXPECT_EQ(answer(1).error().code, ETIMEDOUT);
  begin(2, 1ms);
  EXPECT_EQ(answer(2).error().code, ETIMEDOUT);
  expect_echo(5);
  begin(3);
  reply(late, 10);
  const uint32_t xid = take_callback(3);
  reply(late, 10);
  reply(xid, 30);
  EXPECT_EQ(answer(3).value(), encode_words({30}));
}

TEST_P(Callbacks, RefusalsLeaveTheConnectionOpen) {
  begin(1);
  send(encode_words({take_callback(1), REPLY, 0, 0, 0, PROG_UNAVAIL}));
  EXPECT_EQ(answer(1).error().code, EPROTONOSUPPORT);
  const Data large(Channel::kMaxCallbackBytes + kXdrUnit);
  EXPECT_EQ(block_on(channel->call({}, large, 1h)).error().code, EMSGSIZE);
  if (rdma) {
    begin(2);
    const Data error = encode_words({take_callback(2), 1, 1, 4, 2});
    rdma->send(error);
    EXPECT_EQ(answer(2).error().code, EPROTO);
  }
  expect_echo(2);
  EXPECT_TRUE(channel->open());
}

TEST_P(Callbacks, EndWithTheirConnection) {
  begin(1);
  begin(2);
  take_callback(1);
  rdma.reset();
  tcp.reset();
  EXPECT_EQ(answer(1).error().code, ENOTCONN);
  EXPECT_EQ(answer(2).error().code, ENOTCONN);
  EXPECT_FALSE(channel->open());
  EXPECT_OK(block_on(echo(connect(over_tcp()), kEchoPlain, 1)));
  EXPECT_NE(program.last_channel()->id(), channel->id());
  stop();
  begin(3);
  EXPECT_EQ(answer(3).error().code, ENOTCONN);
}

INSTANTIATE_TEST_SUITE_P(OnRdma, Callbacks, testing::Bool());

}  // namespace
}  // namespace casement::rpc
