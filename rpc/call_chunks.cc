#include "rpc/call_chunks.h"

#include <fmt/core.h>

#include <algorithm>

namespace casement::rpc {

// The cheapest form that fits wins: all inline, bulk data in Read chunks, or everything in them.
Result<> CallChunks::plan(const Limits& limits) {
  for (const int form : {0, 1, 2}) {
    lay_out(limits, form >= 1, form == 2);
    const size_t payload = form == 2 ? 0 : call_.arguments.size(chunked_bulk_);
    if (!too_many_segments_ && header_.encoded_bytes() + payload <= limits.send_bytes) return {};
  }
  return fail(EMSGSIZE, "the call has too many RDMA segments; use longer segments");
}

void CallChunks::lay_out(const Limits& limits, bool bulk_in_chunks, bool stream_in_chunk) {
  const Encoder& arguments = call_.arguments;
  header_.xid = call_.xid();
  header_.type = stream_in_chunk ? RdmaType::kNoMessage : RdmaType::kMessage;
  header_.segments.clear();
  header_.reads.clear();
  header_.writes.clear();
  header_.reply.reset();
  exposures_.clear();
  too_many_segments_ = false;
  chunked_bulk_ = bulk_in_chunks ? ~0U : 0U;

  if (stream_in_chunk) {
    exposures_.push_back({arguments.stream(), Access::kRead});
    RdmaHeader::Chunk& chunk = header_.reads.emplace_back();
    for (const ConstBytes piece : arguments.pieces(chunked_bulk_))
      add_segments(chunk, piece, limits.segment_bytes);
  }
  size_t earlier_bulk = 0;
  for (const Encoder::BulkItem& item : arguments.bulk()) {
    if (!bulk_in_chunks || item.data.empty()) continue;
    header_.reads.push_back(add_chunk(item.data, Access::kRead, limits.segment_bytes));
    header_.reads.back().position = static_cast<uint32_t>(item.position + earlier_bulk);
    earlier_bulk += item.data.size();
  }
  size_t reply_bytes = call_.reply_space().size();
  if (!call_.bulk_inline() && !call_.sink().empty()) {
    header_.writes.push_back(add_chunk(call_.sink(), Access::kWrite, limits.segment_bytes));
    reply_bytes += (2 + (4 * header_.writes.back().count)) * kXdrUnit;  // the reply echoes it
  }
  if (!fits_inline(reply_bytes, limits)) {
    header_.reply = add_chunk(call_.reply_space(), Access::kWrite, limits.segment_bytes);
  }
}

RdmaHeader::Chunk CallChunks::add_chunk(ConstBytes bytes, Access access, size_t segment_bytes) {
  exposures_.push_back({bytes, access});
  RdmaHeader::Chunk chunk{header_.segments.size()};
  add_segments(chunk, bytes, segment_bytes);
  return chunk;
}

void CallChunks::add_segments(RdmaHeader::Chunk& chunk, ConstBytes bytes, size_t segment_bytes) {
  while (!bytes.empty() && header_.segments.size() < kMaxSegments) {
    const size_t length = std::min(bytes.size(), segment_bytes);
    header_.segments.push_back({static_cast<uint32_t>(exposures_.size() - 1),
                                static_cast<uint32_t>(length), transport::address_of(bytes)});
    ++chunk.count;
    bytes = bytes.subspan(length);
  }
  too_many_segments_ |= !bytes.empty();
}

Result<> CallChunks::expose(
    const std::function<transport::Registration&(ConstBytes)>& registration_for) {
  for (Exposure& exposure : exposures_) {
    exposure.registration = &registration_for(exposure.bytes);
    auto grant = exposure.registration->expose(exposure.bytes, exposure.access);
    TRY(grant);
    exposure.grant = *grant;
  }
  for (Segment& segment : header_.segments) {
    const transport::Registration::Grant& grant = *exposures_[segment.key].grant;
    segment.key = grant.key;
    segment.address -= grant.base;
  }
  return {};
}

void CallChunks::put_message(Encoder& send, uint32_t credits) {
  header_.credits = credits;
  put_rdma_header(send, header_);
  if (header_.type == RdmaType::kNoMessage) return;
  for (const ConstBytes piece : call_.arguments.pieces(chunked_bulk_)) send.put_encoded(piece);
}

Result<> CallChunks::accept_reply(const RdmaHeader& reply, ConstBytes payload) {
  if (reply.type == RdmaType::kError) {
    if (reply.error == RdmaError::kVersion) {
      return fail(EPROTONOSUPPORT, "the server lacks version 1 of RPC-over-RDMA; use proto=tcp");
    }
    return fail(EPROTO,
                "the server refused the call's chunks (ERR_CHUNK); see its log, or use proto=tcp");
  }
  const auto mismatch = [] {
    return fail(EPROTO,
                "the server's reply does not match the chunks that it was offered; use proto=tcp");
  };
  if (!reply.reads.empty() || reply.writes.size() > header_.writes.size()) return mismatch();
  std::optional<size_t> placed;
  if (!reply.writes.empty()) placed = reply.length_of(reply.writes.front());
  if (placed > round_up(call_.sink().size(), kXdrUnit)) return mismatch();
  if (placed) placed = std::min(*placed, call_.sink().size());

  size_t length = payload.size();
  if (reply.type == RdmaType::kNoMessage) {
    if (!header_.reply || !reply.reply) return mismatch();
    length = reply.length_of(*reply.reply);
  }
  if (length > call_.reply_space().size()) return mismatch();
  if (reply.type == RdmaType::kMessage) append(call_.reply_space(), payload);
  call_.results.reset(call_.reply_space().first(length));
  call_.results.direct_bulk_to(call_.sink(), placed);
  return {};
}

bool CallChunks::note_invalidated(uint32_t key) {
  for (Exposure& exposure : exposures_) {
    if (exposure.grant && exposure.grant->key == key)
      return exposure.grant->invalidated_by_peer = true;
  }
  return false;
}

std::string CallChunks::describe() const {
  const Procedure& procedure = call_.procedure();
  std::string text = fmt::format("XID {:#x} (program {} version {} procedure {}", call_.xid(),
                                 procedure.program, procedure.version, procedure.number);
  for (const Exposure& exposure : exposures_) {
    if (!exposure.grant) continue;
    text += fmt::format(", key {:#x} to {} {} bytes", exposure.grant->key,
                        exposure.access == Access::kRead ? "read" : "write", exposure.bytes.size());
  }
  return text + ")";
}

void CallChunks::revoke() {
  for (const Exposure& exposure : exposures_) {
    if (exposure.grant) exposure.registration->revoke(*exposure.grant);
  }
}

}  // namespace casement::rpc
