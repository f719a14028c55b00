#pragma once

#include <deque>

#include "rpc/rdma_header.h"
#include "rpc/record.h"
#include "tests/rpc/rig.h"

namespace casement::rpc {

// An end of an RDMA connection that sends whatever the test says, and exposes all its memory.
class RawRdmaPeer final : transport::QueuePair::Owner {
 public:
  struct Received {
    RdmaHeader header;
    Data payload;
  };

  RawRdmaPeer(const transport::Address& server, ConstBytes private_data);
  explicit RawRdmaPeer(std::unique_ptr<transport::Endpoint> request);

  // Copies the bytes to fresh exposed memory.
  Segment expose(ConstBytes bytes);
  Data contents(const Segment& segment) const;
  void send(ConstBytes message, std::optional<uint32_t> invalidate = {});
  void send(const RdmaHeader& header, ConstBytes payload = {},
            std::optional<uint32_t> invalidate = {});
  Received receive();
  bool closed() const { return queues_->failure().has_value(); }

  Data server_private_data;

 private:
  void open(std::unique_ptr<transport::Endpoint> endpoint);
  void on_message(transport::QueuePair::Message message) override;
  Task<> post(ConstBytes message, std::optional<uint32_t> invalidate);

  Arena memory_{4 * kMiB};
  Bytes unused_ = memory_.bytes();
  std::optional<transport::QueuePair> queues_;
  transport::Region region_;
  std::deque<Data> inbox_;
};

// A TCP client that sends whatever the test says.
class RawTcpPeer {
 public:
  explicit RawTcpPeer(const transport::Address& server);
  explicit RawTcpPeer(Fd socket)
      : stream_(std::make_unique<transport::TcpStream>(std::move(socket))) {}

  void send_bytes(ConstBytes bytes);
  void send(const Data& message);
  // Nothing once the server has closed the connection.
  std::optional<Data> receive();

 private:
  std::unique_ptr<transport::TcpStream> stream_;
  RecordReader records_{*stream_};
};

}  // namespace casement::rpc
