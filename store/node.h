#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "store/open_file.h"
#include "store/owners.h"
#include "store/permissions.h"

namespace casement::store {

class Objects;

// An object of an export, held by an O_PATH descriptor, which keeps its inode from being reused.
// It grants nothing by itself: each request is judged on fresh attributes.
class Node : Pinned {
 public:
  Node(Objects& objects, Fd fd, const Handle& handle, std::optional<Owner> owner);

  uint64_t tree() const { return tree_; }
  uint64_t inode() const { return identity_.inode; }
  const Identity& identity() const { return identity_; }
  const Handle& handle() const { return handle_; }
  int fd() const { return fd_.get(); }

  // As clients see them.
  Result<Attributes> attributes() const;
  // The same, if the object is surely still in the export. ESTALE if it is deleted, else kLost.
  Result<Attributes> inspect();
  // For an object that has just been reached from the root. May block.
  Result<> vouch(const Attributes& now);
  // Spares the next request a second look at what only this server's write has changed.
  void note_written(const Attributes& after);
  bool permits(const Credentials& who, const Attributes& now, unsigned wanted);

  bool has_recorded_owner() const { return owner_.load() != kNoOwner; }
  void set_recorded_owner(std::optional<Owner> owner);

  // Null until the data is open for that use.
  OpenFile* file(OpenFile::Use use) const;
  Result<OpenFile*> share_file();

  // For the cache.
  bool writable() const { return file(OpenFile::Use::kWrite) != nullptr; }
  bool deleted() const;
  void bury();
  bool closes_at_once() const;
  bool settle();

 private:
  static constexpr uint64_t kNoOwner = UINT64_MAX;
  Result<> vouch_locked(const Attributes& now);

  Objects& objects_;
  const Fd fd_;
  const Handle handle_;
  const uint64_t tree_;
  const Identity identity_;
  std::atomic<uint64_t> owner_;
  std::atomic<OpenFile*> file_ = nullptr;

  std::mutex mutex_;
  std::shared_ptr<OpenFile> file_share_;
  Acl acl_;
  Time vouched_change_time_;
  Clock::time_point vouched_until_;
};

}  // namespace casement::store
