#pragma once

#include <array>
#include <boost/container/static_vector.hpp>
#include <optional>

#include "rpc/codec.h"
#include "transport/queue_pair.h"

// The wire formats of RPC-over-RDMA version 1 (RFC 8166 and 8797).
namespace casement::rpc {

inline constexpr uint32_t kRdmaVersion = 1;
inline constexpr size_t kShortestRdmaHeader = 28;
inline constexpr uint32_t kMaxInlineBytes = 4096;
inline constexpr size_t kMaxSegments = 64;  // in all of a message's chunks together
inline constexpr size_t kMaxWriteChunks = Encoder::kMaxBulkItems;

enum class RdmaType : uint32_t { kMessage = 0, kNoMessage = 1, kPadded = 2, kDone = 3, kError = 4 };
enum class RdmaError : uint32_t { kVersion = 1, kChunk = 2 };

using transport::Segment;

// The segments of all chunks lie in one array, in wire order: Read list, Write list, Reply chunk.
struct RdmaHeader {
  struct Chunk {
    size_t first = 0;
    size_t count = 0;
    uint32_t position = 0;  // of a Read chunk, in the RPC message
    bool operator==(const Chunk&) const = default;
  };

  std::span<Segment> segments_of(const Chunk& chunk) {
    return {segments.data() + chunk.first, chunk.count};
  }
  std::span<const Segment> segments_of(const Chunk& chunk) const {
    return {segments.data() + chunk.first, chunk.count};
  }
  uint64_t length_of(const Chunk& chunk) const;
  size_t encoded_bytes() const;
  bool operator==(const RdmaHeader&) const = default;

  uint32_t xid = 0;
  uint32_t version = kRdmaVersion;
  uint32_t credits = 0;
  RdmaType type = RdmaType::kMessage;
  RdmaError error = RdmaError::kChunk;
  boost::container::static_vector<Segment, kMaxSegments> segments;
  boost::container::static_vector<Chunk, kMaxSegments> reads;
  boost::container::static_vector<Chunk, kMaxWriteChunks> writes;
  std::optional<Chunk> reply;
};

void put_rdma_header(Encoder& encoder, const RdmaHeader& header);
// Even when it fails, it fills in the fixed fields that the message has.
[[nodiscard]] bool get_rdma_header(Decoder& decoder, RdmaHeader& header);

// Walks through the segments of a chunk.
class ChunkCursor {
 public:
  explicit ChunkCursor(std::span<const Segment> segments) : segments_(segments) {}

  // The next contiguous bytes, at most `limit`. The chunk must have some left.
  Segment take(size_t limit);

 private:
  std::span<const Segment> segments_;
  uint32_t used_ = 0;
};

// What one end announces when connecting. The defaults hold for a peer that announces nothing.
struct RdmaOffer {
  static RdmaOffer parse(ConstBytes private_data);
  std::array<std::byte, 8> encode() const;
  bool operator==(const RdmaOffer&) const = default;

  bool remote_invalidation = false;
  uint32_t send_bytes = 1024;
  uint32_t receive_bytes = 1024;
};

}  // namespace casement::rpc
