#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/bytes.h"

// The values that the exported tree takes and returns.
namespace casement::store {

inline constexpr size_t kMaxHandleBytes = 64;
inline constexpr size_t kMaxNameBytes = 255;

// Names an object for as long as it exists. One object always has the same handle.
struct Handle {
  ConstBytes bytes() const { return std::span(data).first(size); }
  operator ConstBytes() const { return bytes(); }  // NOLINT(google-explicit-constructor)
  bool operator==(const Handle&) const = default;

  std::array<std::byte, kMaxHandleBytes> data{};
  size_t size = 0;
};

// Who asks, after any squashing. Uid 0 is the superuser.
struct Credentials {
  uint32_t uid = 0;
  uint32_t gid = 0;
  std::span<const uint32_t> groups;
};

struct Time {
  auto operator<=>(const Time&) const = default;

  int64_t seconds = 0;
  uint32_t nanoseconds = 0;
};

enum class FileType : uint8_t {
  kRegular,
  kDirectory,
  kBlockDevice,
  kCharacterDevice,
  kSymlink,
  kSocket,
  kFifo,
};

struct Attributes {
  FileType type = FileType::kRegular;
  uint32_t mode = 0;  // the low twelve bits
  uint32_t links = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t size = 0;
  uint64_t used_bytes = 0;
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
  uint64_t file_system_id = 0;  // the same after a restart
  uint64_t file_id = 0;
  Time accessed;
  Time modified;
  Time changed;
  uint64_t change = 0;  // see Tree::track_changes
};

// Attributes around a change. Somebody else's change may also lie between them.
struct Change {
  Attributes before;
  Attributes after;
};

struct NewTime {
  bool operator==(const NewTime&) const = default;

  enum class Kind : uint8_t { kKeep, kNow, kGiven };
  Kind kind = Kind::kKeep;
  Time time;
};

struct NewAttributes {
  bool operator==(const NewAttributes&) const = default;

  std::optional<uint32_t> mode;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
  std::optional<uint64_t> size;
  NewTime accessed;
  NewTime modified;
};

// Rights, as a mask. The values are those of ACCESS in NFS versions 3 and 4.
inline constexpr uint32_t kMayRead = 0x01;
inline constexpr uint32_t kMayLookup = 0x02;
inline constexpr uint32_t kMayModify = 0x04;
inline constexpr uint32_t kMayExtend = 0x08;
inline constexpr uint32_t kMayDelete = 0x10;
inline constexpr uint32_t kMayExecute = 0x20;

struct Access {
  uint32_t granted = 0;
  Attributes attributes;
};

enum class Stability : uint8_t { kUnstable, kData, kDataAndMetadata };

enum class CreateMode : uint8_t { kUnchecked, kGuarded, kExclusive };

struct NewFile {
  CreateMode mode = CreateMode::kUnchecked;
  NewAttributes attributes;  // with kExclusive the times are ignored: they hold the verifier
  uint64_t verifier = 0;     // for kExclusive
};

struct NewSpecial {
  FileType type = FileType::kFifo;  // a device, a socket or a FIFO
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
  NewAttributes attributes;
};

struct Object {
  Handle handle;
  Attributes attributes;
};

struct Found {
  Object object;
  Attributes directory;
};

struct Created {
  Object object;
  Change directory;
};

struct Linked {
  Attributes file;
  Change directory;
};

struct Renamed {
  Change from;
  Change to;
};

// A read or a write leaves out Attributes::change.
struct ReadResult {
  size_t count = 0;
  bool end_of_file = false;
  Attributes attributes;
};

// The answer to a write or a commit. Unstable data is safe if both gave the same verifier.
struct Written {
  Change change;
  uint64_t verifier = 0;
};

enum class Content : uint8_t { kData, kHole };

// Every file ends in a hole. If no data follows, the offset is the size.
struct Sought {
  uint64_t offset = 0;
  Attributes attributes;
};

inline constexpr uint64_t kMaxCopyBytes = 64 * kMiB;

struct CopyRange {
  ConstBytes from;
  uint64_t from_offset = 0;
  ConstBytes to;
  uint64_t to_offset = 0;
  uint64_t length = 0;  // 0 reaches the source's end
};

struct Copied {
  uint64_t count = 0;
  Written written;
};

enum class XattrMode : uint8_t { kEither, kCreate, kReplace };

struct Entry {
  std::string_view name;
  uint64_t file_id = 0;
  uint64_t cookie = 0;           // resumes after this entry; never 0, 1 or 2
  std::optional<Object> object;  // if asked for, and if the caller may look the name up
};

struct ListRequest {
  uint64_t cookie = 0;  // 0 starts. Cookies outlast changes and restarts, so need no verifier
  bool with_objects = false;
  bool with_dots = true;
};

struct Listed {
  bool end = false;
  Attributes directory;
};

struct Statistics {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t available_bytes = 0;
  uint64_t total_files = 0;
  uint64_t free_files = 0;
  uint64_t available_files = 0;
  Attributes attributes;
};

struct Limits {
  uint64_t max_file_bytes = 0;
  uint32_t max_links = 0;
  uint32_t max_name_bytes = 0;
};

}  // namespace casement::store
