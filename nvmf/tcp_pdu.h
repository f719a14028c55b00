#pragma once

#include <expected>

#include "nvmf/wire.h"

// The protocol data units of NVMe over TCP.
namespace casement::nvmf {

inline constexpr uint32_t kTcpCapsuleDataBytes = 16 * kKiB;
inline constexpr size_t kDigestBytes = 4;
// The longest header, and the farthest that a host may ask for data to be aligned.
inline constexpr size_t kMaxPduHeaderBytes = 128;

enum class PduType : uint8_t {
  kInitialize = 0,
  kInitialized = 1,
  kHostTerminate = 2,
  kTerminate = 3,
  kCommand = 4,
  kResponse = 5,
  kHostData = 6,
  kData = 7,
  kReadyToTransfer = 9,
};

// The first two are also how an ICReq asks for digests.
inline constexpr uint8_t kHeaderDigest = 1;
inline constexpr uint8_t kDataDigest = 2;
inline constexpr uint8_t kLastData = 4;
inline constexpr uint8_t kDataSuccess = 8;

struct PduHeader {
  PduType type{};
  uint8_t flags = 0;
  uint8_t header_bytes = 0;
  uint8_t data_offset = 0;
  uint32_t total_bytes = 0;
};

// What follows the common header in an ICReq and an ICResp.
struct Initialization {
  uint16_t format = 0;
  uint8_t alignment = 0;  // of the data that the sender receives, in words, less one
  uint8_t digests = 0;
  uint32_t limit = 0;  // the host's on R2Ts, or the controller's on the data in one PDU
  std::array<uint8_t, 112> reserved{};
};

// What follows it in H2CData, C2HData and R2T.
struct Transfer {
  uint16_t command_id = 0;
  uint16_t tag = 0;
  uint32_t offset = 0;
  uint32_t length = 0;
  uint32_t reserved = 0;
};

// Why a connection must end, as a C2HTermReq tells it.
struct Fault {
  enum Kind : uint8_t {
    kInvalidField = 1,
    kOutOfSequence = 2,
    kBadHeaderDigest = 3,
    kOutOfRange = 4,
    kLimitExceeded = 5,
    kUnsupported = 6,
  };
  std::string_view text() const;

  Kind kind;
  uint32_t detail = 0;  // the offset of the field, or the digest that came
};

uint32_t crc32c(ConstBytes bytes);

// How one connection frames its PDUs, as agreed by its ICReq.
struct Framing {
  size_t header_digest_bytes() const { return (digests & kHeaderDigest) != 0 ? kDigestBytes : 0; }
  size_t data_digest_bytes() const { return (digests & kDataDigest) != 0 ? kDigestBytes : 0; }

  // How many bytes of data a command or H2CData carries, going by a header whose own length is
  // known to be right.
  std::expected<size_t, Fault> data_bytes(const PduHeader& header) const;
  // Writes all that precedes a PDU's data, and returns it.
  ConstBytes begin(Bytes into, PduType type, ConstBytes specific, size_t data_bytes = 0,
                   uint8_t flags = 0) const;

  uint8_t digests = 0;
  size_t alignment = 4;
};

}  // namespace casement::nvmf
