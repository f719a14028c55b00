#pragma once

#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <optional>

// What the client knows of a server's files, in terms that no one version of NFS owns.
namespace casement::client {

using Handle = boost::container::static_vector<char, 128>;

enum class FileType : uint8_t { kRegular, kDirectory, kSymlink, kSpecial };

struct Attributes {
  FileType type = FileType::kSpecial;
  uint32_t mode = 0;  // permission bits
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t size = 0;
};

struct AttributeChanges {
  std::optional<uint32_t> mode;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
};

struct Node {
  Handle handle;
  Attributes attributes;
};

// The most that one call may carry, and the longest that a file may grow.
struct Limits {
  size_t read_bytes = 0;
  size_t write_bytes = 0;
  uint64_t file_bytes = 0;
};

enum class Stability : uint8_t { kUnstable, kStable };

// Follows the server's write verifier over a file's unstable writes and their commit. A change
// means that the server may have dropped some of them.
class Uncommitted {
 public:
  void observe(uint64_t verifier) {
    lost_ = lost_ || verifier != first_.value_or(verifier);
    first_ = first_.value_or(verifier);
  }
  bool any() const { return first_.has_value(); }
  bool lost() const { return lost_; }

 private:
  std::optional<uint64_t> first_;
  bool lost_ = false;
};

}  // namespace casement::client
