#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/fuzz/target.h"
#include "tests/rpc/raw_peer.h"

namespace casement::rpc {
namespace {

using fuzz::Messages;
using fuzz::span_of;
using fuzz::string_of;
using fuzz::token;
using fuzz::words;

enum Secret : uint8_t { kKey, kAddress };

std::string record(const std::string& message, bool last = true) {
  return words({(last ? 1U << 31U : 0U) | static_cast<uint32_t>(message.size())}) + message;
}

// Each is a length in the memory whose key and address the tokens have.
std::string segment(size_t length) {
  return words({token(kKey), static_cast<uint32_t>(length), token(kAddress)});
}

void remember(fuzz::Tokens& tokens, const Segment& memory) {
  tokens.set(kKey, words({memory.key}));
  tokens.set(kAddress, fuzz::xdr(xdr_uint64_t, memory.address));
}

void send_and_finish(int socket, std::string_view bytes) {
  send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  shutdown(socket, SHUT_WR);
}

class Echoing : public fuzz::Target, protected Rig {
 public:
  ~Echoing() override { TearDown(); }

 protected:
  Echoing() {
    threads = 1;
    start();
    program.open_gate();
  }

 private:
  void TestBody() override {}
};

// All that a TCP client sends.
class RpcTcp final : public Echoing {
 public:
  std::vector<Messages> seeds() override {
    const std::string call = string_of(echo_call(1, kEchoBulk, pattern(21)));
    const std::string once = record(string_of(echo_call(2, kEchoOnce, pattern(8))));
    std::vector<std::byte> space(kMaxCallHeaderBytes);
    Encoder header(space);
    put_call_header(header, {3, {kEchoProgram, 1, 0}, Credentials{1, 2, {3, 4}}});
    return {{record(call)},
            {record(call.substr(0, 7), false) + record("", false) + record(call.substr(7))},
            {once + once},
            {record(fuzz::written(header))}};
  }

  bool run(const Messages& messages) override {
    Fd connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    // libFuzzer's alarm can interrupt the handshake.
    const auto status =
        TEMP_FAILURE_RETRY(::connect(connection.get(), tcp_address.raw(), tcp_address.size()));
    fuzz::require(status == 0, "the server takes no more connections");
    send_and_finish(connection.get(), messages.front());
    fcntl(connection.get(), F_SETFL, O_NONBLOCK);
    transport::TcpStream stream(std::move(connection));
    RecordReader records(stream);
    bool answered = false;
    while (const Result<size_t> size = block_on(records.begin())) {
      Data reply(*size);
      if (!block_on(records.read_rest(reply))) break;
      answered = string_of(reply).substr(kXdrUnit).starts_with(words({REPLY, 0, 0, 0, 0}));
    }
    return answered;
  }
};

// A client's private data, the memory that it exposes, and its Sends.
class RpcRdma final : public Echoing {
 public:
  std::vector<Messages> seeds() override {
    const std::string offer = string_of(RdmaOffer{false, 4096, 4096}.encode());
    const std::string data = string_of(pattern(21));
    const std::string call = string_of(echo_call(7, kEchoBulk, pattern(21)));
    const std::string reduced = call.substr(0, 44) + words({kTrailer});
    const std::string large = string_of(echo_call(7, kEchoPlain, pattern(1100)));
    const std::string inline_head = words({7, kRdmaVersion, 8, 0});
    const std::string chunked_head = words({7, kRdmaVersion, 8, 1});
    const std::string end = words({0});
    return {{offer, "", inline_head + words({0, 0, 0}) + call},
            {offer, data,
             inline_head + words({1, 44}) + segment(5) + words({1, 44}) + segment(16) + end +
                 words({1, 2}) + segment(8) + segment(100) + end + end + reduced},
            {"", large,
             chunked_head + words({1, 0}) + segment(large.size()) + end + end + words({1, 2}) +
                 segment(100) + segment(2000)},
            {offer, reduced,
             chunked_head + words({1, 0}) + segment(reduced.size()) + words({1, 44}) + segment(21) +
                 words({0, 0, 0})}};
  }

  bool run(const Messages& messages) override {
    constexpr size_t kMostPrivateBytes = 56;
    constexpr uint32_t kLastXid = 0x1a571a57;
    if (messages.size() < 3) return false;
    RawRdmaPeer peer(rdma_address, span_of(messages[0].substr(0, kMostPrivateBytes)));
    fuzz::Tokens tokens;
    remember(tokens, peer.expose(span_of(messages[1])));
    // No more Sends than this peer has Receives for their replies.
    for (size_t index = 2; index < std::min<size_t>(messages.size(), 10); ++index) {
      peer.send(span_of(tokens.expand(messages[index]).substr(0, kMaxInlineBytes)));
    }
    // Some messages get no reply, so one that always does marks the end.
    if (!patient) peer.send({.xid = kLastXid, .credits = 1}, echo_call(kLastXid, 0, {}));
    RdmaHeader reply{.type = RdmaType::kError};
    try {
      do {
        reply = peer.receive().header;
      } while (!patient && reply.xid != kLastXid);
    } catch (const std::runtime_error&) {
      if (!peer.closed()) throw;
    }
    EXPECT_THAT(fabric.take_violations(), testing::IsEmpty());
    return reply.type != RdmaType::kError;
  }
};

// A byte for the kind of call that a client makes, and the server's answer: all that it sends over
// TCP, or a Send.
class RpcReplies final : public Echoing {
 public:
  std::vector<Messages> seeds() override {
    const std::string reply = string_of(echo_reply(kXid, pattern(21)));
    const std::string head = words({kXid, kRdmaVersion, 8});
    return {{fuzz::octets({kSink}), record(reply)},
            {fuzz::octets({0}), record(reply.substr(0, 2), false) + record(reply.substr(2))},
            {fuzz::octets({kRdma}), head + words({0, 0, 0, 0}) + reply},
            {fuzz::octets({kRdma | kSink}),
             head + words({0, 0, 1, 1}) + segment(21) + words({0, 0}) + reply.substr(0, 28)},
            {fuzz::octets({kRdma | kLong}), head + words({0, 0, 0, 1, 1}) + segment(0) + reply}};
  }

  bool run(const Messages& messages) override {
    if (messages.size() < 2) return false;
    const uint8_t kind = fuzz::byte_at(messages[0], 0);
    const bool rdma = (kind & kRdma) != 0;
    const ClientOptions options{
        .server = rdma ? rdma_listener_->address() : tcp_listener_->address(),
        .protocol = rdma ? Protocol::kRdma : Protocol::kTcp,
        .data_bytes = 0};
    bool valid = false;
    TaskGroup client;
    client.spawn(ask(options, kind, valid));
    while (!request_ && !socket_) block_on(next_arrival());
    if (rdma) {
      RawRdmaPeer server(std::move(request_));
      const RdmaHeader call = server.receive().header;
      fuzz::Tokens tokens;
      remember(tokens, call.segments.empty() ? Segment() : call.segments.front());
      std::optional<uint32_t> invalidate;
      if ((kind & kInvalidate) != 0 && !call.segments.empty())
        invalidate = call.segments.front().key;
      server.send(span_of(tokens.expand(messages[1]).substr(0, kMaxInlineBytes)), invalidate);
      block_on(client.join());
    } else {
      transport::TcpStream stream(Fd(dup(socket_.get())));
      std::array<std::byte, kXdrUnit> first{};
      (void)block_on(stream.read(first));  // a reply must not overtake its call
      send_and_finish(socket_.get(), messages[1]);
      block_on(client.join());
    }
    socket_ = {};
    EXPECT_THAT(fabric.take_violations(), testing::IsEmpty());
    return valid;
  }

 private:
  static constexpr uint32_t kXid = 7;
  enum Kind : uint8_t { kRdma = 1, kSink = 2, kLong = 4, kInvalidate = 8 };

  static Task<> ask(ClientOptions options, uint8_t kind, bool& valid) {
    const auto client = co_await Client::connect(options);
    {
      const Buffer sink =
          co_await client.value()->data_pool().acquire((kind & kSink) != 0 ? 5000 : 0);
      ClientCall call(**client, {kEchoProgram, 1, kEchoBulk}, std::nullopt, kXid);
      const ClientCall::Sizes sizes{0, (kind & kLong) != 0 ? 5000U : 100U, sink.bytes()};
      Result<> result = co_await call.reserve(sizes);
      if (result) result = co_await call.send();
      bulk_view data{};
      valid = result && call.results.get(xdr_bulk_view, data);
      fuzz::require(!valid || data.size == 0 || lies_within(bytes_of(data), sink.bytes()) ||
                        lies_within(bytes_of(data), call.results.message()),
                    "the data of a reply lies outside the call's memory");
    }
    co_await (*client)->close();
  }

  Task<> next_arrival() { co_await arrived_.wait(); }

  Condition arrived_;
  std::unique_ptr<transport::Endpoint> request_;
  Fd socket_;
  std::unique_ptr<transport::RdmaListener> rdma_listener_ =
      transport::RdmaListener::create(local_address("127.0.0.1"), [this](auto request) {
        request_ = std::move(request);
        arrived_.notify_all();
      }).value();
  std::unique_ptr<transport::TcpListener> tcp_listener_ =
      transport::TcpListener::create(local_address("127.0.0.1"), [this](Fd socket, auto&&...) {
        socket_ = std::move(socket);
        arrived_.notify_all();
      }).value();
};

const bool kRpcTcpAdded = fuzz::add_target<RpcTcp>("rpc_tcp");
const bool kRpcRdmaAdded = fuzz::add_target<RpcRdma>("rpc_rdma");
const bool kRpcRepliesAdded = fuzz::add_target<RpcReplies>("rpc_replies");

}  // namespace
}  // namespace casement::rpc
