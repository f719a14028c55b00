#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/node.h"
#include "client/url.h"

namespace casement::client {

// Asks a copy to stop. It belongs to the copy's loop.
struct Cancellation {
  void request() {
    requested = true;
    changed.notify_all();
  }

  bool requested = false;
  Condition changed;
};

// One end of a copy: a local path or a URL, used either as a source or as a target.
// Its errors name the file.
class Endpoint : Pinned {
 public:
  struct Source {
    std::string name;  // the path's last component
    uint32_t mode = 0;
    std::optional<uint64_t> size;  // none for a stream, which is read once and in order
  };

  virtual ~Endpoint() = default;

  virtual Task<Result<Source>> open_source() = 0;
  // Short only at the end.
  virtual Task<Result<size_t>> read(Bytes into, uint64_t offset) = 0;

  // Decides where the copy goes, and leaves no trace yet.
  virtual Task<Result<>> open_target(const Source& source) = 0;
  // Creates the draft, a hidden file that takes the data until publish().
  virtual Task<Result<>> begin() = 0;
  virtual Task<Result<>> write(ConstBytes data, uint64_t offset, Stability stability) = 0;
  // False if what was written since the last commit must be written again.
  virtual Task<Result<bool>> commit() = 0;
  virtual Task<Result<>> publish() = 0;
  // Removes a draft that was not published, and lets go of everything.
  virtual Task<> close() = 0;

  // Whether writes must be made one at a time, in order.
  virtual bool is_stream() const = 0;
  // The most that one read or write moves without waiting for itself.
  virtual size_t piece_bytes() const = 0;
  // Null for a local file. Otherwise read() and write() take only bytes in its data_pool().
  virtual rpc::Client* connection() const = 0;
};

std::unique_ptr<Endpoint> local_endpoint(std::string path, Cancellation& cancellation);
std::unique_ptr<Endpoint> remote_endpoint(Url url);

inline constexpr uint32_t kDraftMode = 0600;
inline constexpr uint32_t kPermissionBits = 0777;
std::string new_draft_name();
// The mode that cp gives to a new copy of a file with this one.
uint32_t mode_for_copy(uint32_t source_mode);

}  // namespace casement::client
