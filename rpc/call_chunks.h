#pragma once

#include "rpc/client.h"
#include "rpc/rdma_header.h"
#include "transport/registration.h"

namespace casement::rpc {

// How one call travels over RDMA: which of its parts go in chunks, and the keys that expose them.
class CallChunks : Pinned {
 public:
  struct Limits {
    size_t send_bytes = 0;
    size_t receive_bytes = 0;
    size_t segment_bytes = 0;
  };

  explicit CallChunks(ClientCall& call) : call_(call) {}

  // Whether a reply of this size can do without chunks.
  static bool fits_inline(size_t reply_bytes, const Limits& limits) {
    return kShortestRdmaHeader + reply_bytes <= limits.receive_bytes;
  }

  Result<> plan(const Limits& limits);
  // How many work requests expose() or revoke() may queue.
  size_t exposures() const { return exposures_.size(); }
  Result<> expose(const std::function<transport::Registration&(ConstBytes)>& registration_for);
  void put_message(Encoder& send, uint32_t credits);
  // Checks a reply against what was offered, and points the call's decoder at it.
  Result<> accept_reply(const RdmaHeader& reply, ConstBytes payload);
  // False if the key is not one of this call's.
  bool note_invalidated(uint32_t key);
  void revoke();
  // The call and the keys that it lends, for a person.
  std::string describe() const;
  bool lends_keys() const { return !exposures_.empty(); }

 private:
  using Access = transport::Registration::Access;
  struct Exposure {
    ConstBytes bytes;
    Access access;
    std::optional<transport::Registration::Grant> grant;
    transport::Registration* registration = nullptr;
  };

  void lay_out(const Limits& limits, bool bulk_in_chunks, bool stream_in_chunk);
  RdmaHeader::Chunk add_chunk(ConstBytes bytes, Access access, size_t segment_bytes);
  void add_segments(RdmaHeader::Chunk& chunk, ConstBytes bytes, size_t segment_bytes);

  ClientCall& call_;
  RdmaHeader header_;  // until expose(), its keys are indexes into exposures_
  unsigned chunked_bulk_ = 0;
  bool too_many_segments_ = false;
  boost::container::static_vector<Exposure, Encoder::kMaxBulkItems + 3> exposures_;
};

}  // namespace casement::rpc
