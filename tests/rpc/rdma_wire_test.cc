#include <random>

#include "tests/rpc/raw_peer.h"

namespace casement::rpc {
namespace {

constexpr uint32_t kXid = 77;

class RdmaWire : public Rig {
 protected:
  void SetUp() override {
    start(fabric::mlx4());
    peer.emplace(rdma_address, ConstBytes());
  }

  // Exposes the bytes as a chunk, cut after each of the given lengths.
  RdmaHeader::Chunk chunk_of(ConstBytes bytes, std::vector<size_t> cuts = {},
                             uint32_t position = 0) {
    const RdmaHeader::Chunk chunk{header.segments.size(), cuts.size() + 1, position};
    for (const size_t cut : cuts) {
      header.segments.push_back(peer->expose(bytes.first(cut)));
      bytes = bytes.subspan(cut);
    }
    header.segments.push_back(peer->expose(bytes));
    return chunk;
  }
  Data gather(const RdmaHeader& reply, const RdmaHeader::Chunk& chunk) const {
    Data bytes;
    for (const Segment& segment : reply.segments_of(chunk)) {
      std::ranges::copy(peer->contents(segment), std::back_inserter(bytes));
    }
    return bytes;
  }
  // An echo call of `size` bytes, without its data.
  static Data reduced_call(uint32_t size) {
    return encode_words({kXid, 0, 2, kEchoProgram, 1, kEchoBulk, 0, 0, 0, 0, size, kTrailer});
  }
  void expect_chunk_error() {
    const RdmaHeader reply = peer->receive().header;
    EXPECT_EQ(reply.type, RdmaType::kError);
    EXPECT_EQ(reply.error, RdmaError::kChunk);
    EXPECT_EQ(reply.xid, kXid);
    header = {.xid = kXid, .credits = 1};
    expect_alive();
  }
  void expect_alive() {
    peer->send({.xid = 5, .credits = 1}, echo_call(5, kEchoPlain, pattern(3)));
    EXPECT_EQ(peer->receive().payload, echo_reply(5, pattern(3)));
  }

  static constexpr uint32_t kDataPosition = 44;
  std::optional<RawRdmaPeer> peer;
  RdmaHeader header{.xid = kXid, .credits = 1};
};

TEST(RdmaFormat, HeaderMatchesRfc8166) {
  const Data wire = encode_words({9, 1, 32, 0, 1,  44,   10, 100, 1, 2, 1, 44, 11,  5, 0,
                                  3, 0, 1,  1, 12, 4096, 0,  4,   0, 1, 1, 13, 500, 0, 5});
  const RdmaHeader expected{
      .xid = 9,
      .credits = 32,
      .segments = {{10, 100, 0x100000002}, {11, 5, 3}, {12, 4096, 4}, {13, 500, 5}},
      .reads = {{0, 2, 44}},
      .writes = {{2, 1}},
      .reply = RdmaHeader::Chunk{3, 1}};
  RdmaHeader decoded;
  Decoder decoder(wire);
  ASSERT_TRUE(get_rdma_header(decoder, decoded));
  EXPECT_TRUE(decoded == expected);
  Data encoded(expected.encoded_bytes());
  Encoder encoder(encoded);
  put_rdma_header(encoder, expected);
  EXPECT_EQ(encoded, wire);
}

TEST(RdmaFormat, OfferMatchesRfc8797) {
  const Data wire = encode_words({0xf6ab0e18, 0x01010301});
  const RdmaOffer offer{true, 4096, 2048};
  EXPECT_TRUE(std::ranges::equal(offer.encode(), wire));
  EXPECT_EQ(RdmaOffer::parse(encode_words({7, 0xf6ab0e18, 0x01010301, 0, 0})), offer);
  EXPECT_EQ(RdmaOffer::parse(encode_words({0xf6ab0e18, 0x02010301})), RdmaOffer());
  EXPECT_EQ(RdmaOffer::parse(ConstBytes(wire).first(7)), RdmaOffer());
}

TEST_F(RdmaWire, CreditsHaveAFloorAndACeiling) {
  EXPECT_EQ(RdmaOffer::parse(peer->server_private_data), RdmaOffer(true, 4096, 4096));
  for (const auto& [asked, granted] : {std::pair{0U, 1U}, {7U, 7U}}) {
    peer->send({.xid = kXid, .credits = asked}, echo_call(kXid, kEchoPlain, {}));
    EXPECT_EQ(peer->receive().header.credits, granted);
  }
  peer->send({.xid = kXid, .credits = UINT32_MAX}, echo_call(kXid, kEchoPlain, {}));
  EXPECT_THAT(peer->receive().header.credits, testing::AllOf(testing::Ge(8), testing::Le(128)));
}

TEST_F(RdmaWire, PaddingIsNeitherReadNorWritten) {
  const Data data = pattern(5001);
  const Data untouched(6004, std::byte{0xee});
  header.reads.push_back(chunk_of(data, {1, 0, 4095}, kDataPosition));
  header.writes.push_back(chunk_of(untouched, {3000, 0, 3000}));
  header.writes.push_back(chunk_of(untouched));
  header.reply = chunk_of(untouched);
  peer->send(header, reduced_call(5001));
  const auto [reply, payload] = peer->receive();
  EXPECT_EQ(reply.type, RdmaType::kMessage);
  EXPECT_EQ(payload, encode_words({kXid, 1, 0, 0, 0, 0, 5001, kTrailer}));
  std::vector<uint32_t> lengths;
  for (const Segment& segment : reply.segments) lengths.push_back(segment.length);
  EXPECT_THAT(lengths, testing::ElementsAre(3000, 0, 2001, 0, 0, 0));
  EXPECT_EQ(gather(reply, reply.writes[0]), data);
  EXPECT_EQ(gather(header, header.writes[0])[5001], std::byte{0xee});
}

TEST_F(RdmaWire, PositionZeroCombinesWithAPositionedChunk) {
  const Data data = pattern(2002);
  header.type = RdmaType::kNoMessage;
  header.reads.push_back(chunk_of(reduced_call(2002), {7, 39}));
  header.reads.push_back(chunk_of(data, {1000}, kDataPosition));
  header.reply = chunk_of(Data(4000), {10, 1500});
  peer->send(header);
  const RdmaHeader reply = peer->receive().header;
  EXPECT_EQ(reply.type, RdmaType::kNoMessage);
  EXPECT_EQ(gather(reply, reply.reply.value()), echo_reply(kXid, data));
}

TEST_F(RdmaWire, AnEmptyWriteChunkAsksForInlineData) {
  header.writes.emplace_back();
  peer->send(header, echo_call(kXid, kEchoBulk, pattern(9)));
  EXPECT_EQ(peer->receive().payload, echo_reply(kXid, pattern(9)));
}

TEST_F(RdmaWire, WithoutAnOfferRepliesStopAt1024Bytes) {
  peer->send(header, echo_call(kXid, kEchoPlain, pattern(964)));
  EXPECT_EQ(peer->receive().payload.size(), 1024 - kShortestRdmaHeader);
  peer->send(header, echo_call(kXid, kEchoPlain, pattern(965)));
  expect_chunk_error();
}

TEST_F(RdmaWire, ChunksTooSmallForTheReplyAreAnError) {
  header.writes.push_back(chunk_of(Data(99)));
  peer->send(header, echo_call(kXid, kEchoBulk, pattern(100)));
  expect_chunk_error();
  header.reply = chunk_of(Data(2031));
  peer->send(header, echo_call(kXid, kEchoPlain, pattern(2000)));
  expect_chunk_error();
}

TEST_F(RdmaWire, MisplacedReadChunksAreAnError) {
  for (const uint32_t position : {0U, 42U, 52U, 0xfffffffcU}) {
    header.reads.push_back(chunk_of(pattern(8), {}, position));
    peer->send(header, reduced_call(8));
    expect_chunk_error();
  }
  header.reads.push_back(chunk_of(pattern(8), {}, 40));
  header.reads.push_back(chunk_of(pattern(8), {}, 44));  // inside the first
  peer->send(header, reduced_call(8));
  expect_chunk_error();
  header.reads.push_back(chunk_of(pattern(8), {4}, kDataPosition));
  header.segments[0].length = UINT32_MAX;
  peer->send(header, reduced_call(8));
  expect_chunk_error();
  EXPECT_EQ(fabric.counters().rdma_reads, 0);
}

TEST_F(RdmaWire, MalformedHeadersAreAnError) {
  const std::vector<std::vector<uint32_t>> messages = {
      {kXid, 1, 1, 1, 0, 0, 0},                 // RDMA_NOMSG without chunks
      {kXid, 1, 1, 2, 0, 0, 0, 0, 0},           // RDMA_MSGP
      {kXid, 1, 1, 9, 0, 0, 0},                 // no such type
      {kXid, 1, 1, 0, 2, 0, 0},                 // neither true nor false
      {kXid, 1, 1, 0, 0, 1, 0xffffffff, 0, 0},  // more segments than bytes
      {kXid, 1, 1, 0, 0, 0, 0},                 // no call
      {kXid, 1, 1, 0, 0, 0, 0, kXid + 1, 0, 2, kEchoProgram, 1, 0, 0, 0, 0, 0}};
  for (const auto& words : messages) {
    peer->send(encode_words(words));
    expect_chunk_error();
  }
  std::vector<uint32_t> crowded = {kXid, 1, 1, 0, 0, 1, kMaxSegments + 1};
  crowded.resize(crowded.size() + (4 * (kMaxSegments + 1)) + 2);
  crowded.push_back(kXid);
  peer->send(encode_words(crowded));
  expect_chunk_error();
}

TEST_F(RdmaWire, AnotherVersionLearnsOurs) {
  peer->send(encode_words({kXid, 2, 1, 0, 0, 0, 0}));
  const auto [reply, payload] = peer->receive();
  EXPECT_EQ(reply.version, 2);
  EXPECT_EQ(reply.type, RdmaType::kError);
  EXPECT_EQ(payload, encode_words({1, 1, 1}));
}

TEST_F(RdmaWire, RuntsAndObsoleteMessagesAreDiscarded) {
  peer->send(ConstBytes());
  peer->send(encode_words({kXid, 1, 1, 0, 0, 0}));
  peer->send(encode_words({kXid, 1, 1, 3, 0, 0, 0}));
  peer->send(encode_words({kXid, 1, 1, 4, 2, 0, 0}));
  expect_alive();
}

TEST_F(RdmaWire, MutatedCallsHarmOnlyTheirConnection) {
  Client& bystander = connect(over_rdma());
  std::mt19937 random(1);
  for (int round = 0; round < 400; ++round) {
    header = {.xid = kXid, .credits = 1};
    header.reads.push_back(chunk_of(pattern(1001), {500}, kDataPosition));
    header.writes.push_back(chunk_of(Data(1001), {7}));
    header.reply = chunk_of(Data(200));
    Data message(header.encoded_bytes() + reduced_call(0).size());
    Encoder encoder(message);
    put_rdma_header(encoder, header);
    encoder.put_encoded(reduced_call(1001));
    const size_t word = 4 + (random() % ((message.size() / kXdrUnit) - 4));
    encoder.patch(word * kXdrUnit, static_cast<uint32_t>(random() >> (random() % 32)));
    peer->send(message);
    try {
      EXPECT_EQ(peer->receive().header.xid, kXid);
    } catch (const std::runtime_error&) {
      peer.emplace(rdma_address, ConstBytes());
    }
  }
  EXPECT_GT(fabric.counters().remote_access_errors, 0);
  EXPECT_OK(block_on(echo(bystander, kEchoBulk, kMiB)));
}

TEST_F(RdmaWire, AResentCallWithNewChunksRunsOnce) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    peer.emplace(rdma_address, ConstBytes());
    header = {.xid = kXid, .credits = 1, .type = RdmaType::kNoMessage};
    header.reads.push_back(chunk_of(echo_call(kXid, kEchoOnce, pattern(9))));
    peer->send(header);
    EXPECT_EQ(peer->receive().payload, echo_reply(kXid, pattern(9), 1));
  }
}

}  // namespace
}  // namespace casement::rpc
