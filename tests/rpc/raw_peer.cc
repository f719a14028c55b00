#include "tests/rpc/raw_peer.h"

namespace casement::rpc {
namespace {

constexpr auto kPatience = std::chrono::seconds(60);

}  // namespace

RawRdmaPeer::RawRdmaPeer(const transport::Address& server, ConstBytes private_data) {
  open(block_on(transport::Endpoint::resolve(server, kPatience)).value());
  server_private_data = block_on(queues_->connect(private_data, kPatience)).value();
}

RawRdmaPeer::RawRdmaPeer(std::unique_ptr<transport::Endpoint> request) {
  open(std::move(request));
  EXPECT_OK(queues_->accept({}));
}

void RawRdmaPeer::open(std::unique_ptr<transport::Endpoint> endpoint) {
  const auto device = transport::Device::open(endpoint->id()->verbs).value();
  queues_.emplace(std::move(endpoint), device, static_cast<Owner&>(*this));
  EXPECT_OK(queues_->open({16, kMaxInlineBytes}));
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  region_ = transport::Region::create(*device, memory_.bytes(), access).value();
}

Segment RawRdmaPeer::expose(ConstBytes bytes) {
  const Segment segment{region_.remote_key(), static_cast<uint32_t>(bytes.size()),
                        transport::address_of(unused_)};
  unused_ = append(unused_, bytes).subspan(3);  // so that no two segments are contiguous
  return segment;
}

Data RawRdmaPeer::contents(const Segment& segment) const {
  const ConstBytes bytes = memory_.bytes().subspan(
      segment.address - transport::address_of(memory_.bytes()), segment.length);
  return {bytes.begin(), bytes.end()};
}

Task<> RawRdmaPeer::post(ConstBytes message, std::optional<uint32_t> invalidate) {
  const Bytes copy = memory_.bytes().last(message.size());
  append(copy, message);
  co_await queues_->reserve(1);
  queues_->send(copy, region_.local_key(), invalidate);
  (void)co_await queues_->finish(1);
}

void RawRdmaPeer::send(ConstBytes message, std::optional<uint32_t> invalidate) {
  block_on(post(message, invalidate));
}

void RawRdmaPeer::send(const RdmaHeader& header, ConstBytes payload,
                       std::optional<uint32_t> invalidate) {
  Data message(kMaxInlineBytes);
  Encoder encoder(message);
  put_rdma_header(encoder, header);
  ASSERT_TRUE(encoder.put_encoded(payload));
  send(encoder.stream(), invalidate);
}

void RawRdmaPeer::on_message(transport::QueuePair::Message message) {
  inbox_.emplace_back(message.bytes.begin(), message.bytes.end());
  queues_->repost(message);
}

RawRdmaPeer::Received RawRdmaPeer::receive() {
  run_until_true([this] { return !inbox_.empty() || closed(); });
  if (inbox_.empty()) throw std::runtime_error("closed: " + queues_->failure()->message());
  Received received;
  Decoder decoder(inbox_.front());
  const bool valid = get_rdma_header(decoder, received.header);
  EXPECT_TRUE(valid || received.header.version != kRdmaVersion);
  received.payload.assign(decoder.rest().begin(), decoder.rest().end());
  inbox_.pop_front();
  return received;
}

RawTcpPeer::RawTcpPeer(const transport::Address& server)
    : stream_(block_on(transport::TcpStream::connect(server, kPatience)).value()) {}

void RawTcpPeer::send_bytes(ConstBytes bytes) { (void)block_on(stream_->write({&bytes, 1})); }

void RawTcpPeer::send(const Data& message) {
  send_bytes(encode_words({0x80000000U | static_cast<uint32_t>(message.size())}));
  send_bytes(message);
}

std::optional<Data> RawTcpPeer::receive() {
  const Result<size_t> size = block_on(records_.begin());
  if (!size) return std::nullopt;
  Data message(*size);
  if (!block_on(records_.read_rest(message))) return std::nullopt;
  return message;
}

}  // namespace casement::rpc
