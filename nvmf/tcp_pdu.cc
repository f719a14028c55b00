#include "nvmf/tcp_pdu.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace casement::nvmf {

std::string_view Fault::text() const {
  switch (kind) {
    case kInvalidField:
      return "an invalid header";
    case kOutOfSequence:
      return "a PDU out of sequence";
    case kBadHeaderDigest:
      return "a header with a wrong digest";
    case kOutOfRange:
      return "data that was not asked for";
    case kLimitExceeded:
      return "too much data in one PDU";
    case kUnsupported:
      break;
  }
  return "an unsupported parameter";
}

uint32_t crc32c(ConstBytes bytes) {
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), UINT32_MAX);
}

std::expected<size_t, Fault> Framing::data_bytes(const PduHeader& header) const {
  const auto invalid = [](uint32_t field) {
    return std::unexpected(Fault{Fault::kInvalidField, field});
  };
  const size_t before_data = header.header_bytes + header_digest_bytes();
  if (header.total_bytes < before_data) return invalid(offsetof(PduHeader, total_bytes));
  if (header.total_bytes == before_data) return 0;
  if (((header.flags ^ digests) & kDataDigest) != 0) return invalid(offsetof(PduHeader, flags));
  if (header.data_offset < before_data || header.data_offset % 4 != 0) {
    return invalid(offsetof(PduHeader, data_offset));
  }
  const size_t overhead = header.data_offset + data_digest_bytes();
  if (header.total_bytes <= overhead) return invalid(offsetof(PduHeader, total_bytes));
  return header.total_bytes - overhead;
}

ConstBytes Framing::begin(Bytes into, PduType type, ConstBytes specific, size_t data_bytes,
                          uint8_t flags) const {
  const size_t header_bytes = sizeof(PduHeader) + specific.size();
  size_t size = header_bytes + header_digest_bytes();
  PduHeader header{type, static_cast<uint8_t>(flags | (digests & kHeaderDigest)),
                   static_cast<uint8_t>(header_bytes), 0, static_cast<uint32_t>(size)};
  if (data_bytes > 0) {
    size = round_up(size, alignment);
    header.flags |= digests & kDataDigest;
    header.data_offset = static_cast<uint8_t>(size);
    header.total_bytes = static_cast<uint32_t>(size + data_bytes + data_digest_bytes());
  }
  into = into.first(size);
  std::ranges::fill(append(append(into, bytes_of(header)), specific), std::byte{0});
  if (header_digest_bytes() > 0)
    put<uint32_t>(into, header_bytes, crc32c(into.first(header_bytes)));
  return into;
}

}  // namespace casement::nvmf
