#pragma once

#include <map>
#include <memory>

#include "client/engine/types.h"
#include "rpc/message.h"

namespace casement::client::engine {

// How much memory the copies of a client's uncommitted writes take.
struct Retained {
  size_t bytes = 0;
  Condition shrank;
};

// Copies of the writes to one file that the server could still lose. They never overlap, so that
// writing one again cannot undo a later write.
class Backlog {
 public:
  struct Copy : Pinned {
    Copy(Retained& retained, ConstBytes data, rpc::Credentials writer);
    ~Copy();

    Retained& retained;
    std::vector<std::byte> bytes;
    rpc::Credentials writer;
  };
  struct Extent {
    std::shared_ptr<const Copy> copy;
    ConstBytes data;  // within the copy
    uint64_t verifier = 0;
    uint64_t serial = 0;
  };
  using Extents = std::map<uint64_t, Extent>;  // by offset

  void add(uint64_t offset, Extent extent);
  void forget(uint64_t offset, size_t length);
  // Later extents get this serial or a higher one.
  uint64_t next_serial() const { return next_serial_; }
  // Takes the verifier of a COMMIT sent at `serial`. False if it leaves any earlier extent unsafe.
  bool confirm(uint64_t serial, uint64_t verifier);
  bool has_any_before(uint64_t serial) const;
  void clear() { extents_.clear(); }

  bool empty() const { return extents_.empty(); }
  const Extents& extents() const { return extents_; }

 private:
  void split_at(uint64_t offset);

  Extents extents_;
  uint64_t next_serial_ = 0;
};

}  // namespace casement::client::engine
