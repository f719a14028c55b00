#include "rpc/rdma_header.h"

#include <algorithm>

namespace casement::rpc {
namespace {

constexpr size_t kSegmentBytes = 16;
constexpr uint32_t kOfferUnit = 1024;
// The format's identifier, and its version.
constexpr std::array kOfferPrefix = {std::byte{0xf6}, std::byte{0xab}, std::byte{0x0e},
                                     std::byte{0x18}, std::byte{1}};

void put_segment(Encoder& encoder, const Segment& segment) {
  encoder.put(segment.key);
  encoder.put(segment.length);
  encoder.put(xdr_two_words, segment.address);
}

void put_write_chunk(Encoder& encoder, std::span<const Segment> segments) {
  encoder.put(1);
  encoder.put(static_cast<uint32_t>(segments.size()));
  for (const Segment& segment : segments) put_segment(encoder, segment);
}

bool get_segment(Decoder& decoder, RdmaHeader& header) {
  if (header.segments.size() == kMaxSegments) return false;
  Segment& segment = header.segments.emplace_back();
  return decoder.get(segment.key) && decoder.get(segment.length) &&
         decoder.get(xdr_two_words, segment.address);
}

// The word before each optional item.
bool get_presence(Decoder& decoder, bool& present) {
  uint32_t word = 0;
  const bool valid = decoder.get(word) && word <= 1;
  present = word == 1;
  return valid;
}

bool get_write_chunk(Decoder& decoder, RdmaHeader& header, RdmaHeader::Chunk& chunk) {
  uint32_t count = 0;
  if (!decoder.get(count)) return false;
  chunk = {header.segments.size(), count};
  while (count > 0 && get_segment(decoder, header)) --count;
  return count == 0;
}

bool get_read_list(Decoder& decoder, RdmaHeader& header) {
  for (bool more = false; get_presence(decoder, more);) {
    if (!more) return true;
    uint32_t position = 0;
    if (!decoder.get(position) || !get_segment(decoder, header)) return false;
    if (header.reads.empty() || header.reads.back().position != position) {
      header.reads.push_back({header.segments.size() - 1, 0, position});
    }
    ++header.reads.back().count;
  }
  return false;
}

bool get_write_list(Decoder& decoder, RdmaHeader& header) {
  for (bool more = false; get_presence(decoder, more);) {
    if (!more) return true;
    if (header.writes.size() == kMaxWriteChunks) return false;
    if (!get_write_chunk(decoder, header, header.writes.emplace_back())) return false;
  }
  return false;
}

}  // namespace

uint64_t RdmaHeader::length_of(const Chunk& chunk) const {
  uint64_t total = 0;
  for (const Segment& segment : segments_of(chunk)) total += segment.length;
  return total;
}

size_t RdmaHeader::encoded_bytes() const {
  size_t words = (2 * writes.size()) + (reply ? 1 : 0);
  size_t count = reply ? reply->count : 0;
  for (const Chunk& chunk : writes) count += chunk.count;
  for (const Chunk& chunk : reads) {
    words += 2 * chunk.count;
    count += chunk.count;
  }
  return kShortestRdmaHeader + (words * kXdrUnit) + (count * kSegmentBytes);
}

void put_rdma_header(Encoder& encoder, const RdmaHeader& header) {
  encoder.put(header.xid);
  encoder.put(header.version);
  encoder.put(header.credits);
  encoder.put(static_cast<uint32_t>(header.type));
  if (header.type == RdmaType::kError) {
    encoder.put(static_cast<uint32_t>(header.error));
    if (header.error == RdmaError::kVersion) {
      encoder.put(kRdmaVersion);
      encoder.put(kRdmaVersion);
    }
    return;
  }
  for (const RdmaHeader::Chunk& chunk : header.reads) {
    for (const Segment& segment : header.segments_of(chunk)) {
      encoder.put(1);
      encoder.put(chunk.position);
      put_segment(encoder, segment);
    }
  }
  encoder.put(0);
  for (const RdmaHeader::Chunk& chunk : header.writes)
    put_write_chunk(encoder, header.segments_of(chunk));
  encoder.put(0);
  if (header.reply) {
    put_write_chunk(encoder, header.segments_of(*header.reply));
  } else {
    encoder.put(0);
  }
}

bool get_rdma_header(Decoder& decoder, RdmaHeader& header) {
  uint32_t word = 0;
  if (!decoder.get(header.xid) || !decoder.get(header.version) || !decoder.get(header.credits) ||
      !decoder.get(word)) {
    return false;
  }
  header.type = static_cast<RdmaType>(word);
  if (header.version != kRdmaVersion) return false;
  if (header.type == RdmaType::kError) {
    if (!decoder.get(word)) return false;
    header.error = static_cast<RdmaError>(word);
    return true;
  }
  if (header.type != RdmaType::kMessage && header.type != RdmaType::kNoMessage) return false;
  bool has_reply = false;
  return get_read_list(decoder, header) && get_write_list(decoder, header) &&
         get_presence(decoder, has_reply) &&
         (!has_reply ||
          get_write_chunk(decoder, header, header.reply.emplace(RdmaHeader::Chunk())));
}

Segment ChunkCursor::take(size_t limit) {
  while (used_ == segments_.front().length) {
    segments_ = segments_.subspan(1);
    used_ = 0;
  }
  const Segment& whole = segments_.front();
  const auto length = static_cast<uint32_t>(std::min<size_t>(limit, whole.length - used_));
  const Segment part{whole.key, length, whole.address + used_};
  used_ += length;
  return part;
}

RdmaOffer RdmaOffer::parse(ConstBytes private_data) {
  // A fabric may put data of its own in front.
  const auto prefix = std::ranges::search(private_data, kOfferPrefix);
  const ConstBytes fields(prefix.end(), private_data.end());
  if (fields.size() < 3) return {};
  const auto bytes = [](std::byte code) {
    return (std::to_integer<uint32_t>(code) + 1) * kOfferUnit;
  };
  return {(fields[0] & std::byte{1}) != std::byte{0}, bytes(fields[1]), bytes(fields[2])};
}

std::array<std::byte, 8> RdmaOffer::encode() const {
  const auto code = [](uint32_t bytes) { return static_cast<std::byte>((bytes / kOfferUnit) - 1); };
  std::array<std::byte, 8> encoded{};
  const std::array fields = {static_cast<std::byte>(remote_invalidation), code(send_bytes),
                             code(receive_bytes)};
  append(append(encoded, kOfferPrefix), fields);
  return encoded;
}

}  // namespace casement::rpc
