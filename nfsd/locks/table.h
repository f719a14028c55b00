#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/bytes.h"
#include "core/handles.h"
#include "core/task.h"
#include "nfsd/locks/lock.h"

namespace casement::nfsd::locks {

struct TableLimits {
  size_t locks = 1024 * kKiB;
  size_t locks_per_client = 64 * kKiB;
  size_t waiters = 64 * kKiB;
  size_t waiters_per_client = 4 * kKiB;
};

// The advisory byte-range locks of every protocol, with POSIX's rules: a new lock replaces what its
// owner held in the range, and neighbours of one mode merge. A file is named by its handle. Any
// thread may call it, also while holding a mutex of its own.
class Table : Pinned {
 public:
  enum class Status : uint8_t { kGranted, kConflict, kFull };
  struct Answer {
    Status status = Status::kGranted;
    Lock conflict;  // with kConflict
  };

  // Runs inside the call that freed the range, on any thread and under that caller's mutexes, so it
  // must only hand the news on, as Loop::post does.
  using Wake = std::function<void()>;
  // Releases the locks of the owner's client if its lease has run out, and says whether it did.
  using Evictor = std::function<Task<bool>(Owner)>;

  explicit Table(TableLimits limits = {});
  ~Table();

  // Another owner's lock that stands in the way.
  std::optional<Lock> test(ConstBytes file, const Lock& wanted) const;
  // With `wake`, a conflict also leaves a waiter, in place of any that the owner had for that range
  // (kFull if there is no room). It is woken once, when the lock could be granted, and must ask
  // again: nothing is reserved for it.
  Answer lock(ConstBytes file, const Lock& wanted, Wake wake = {});
  // False if splitting a lock would pass a limit.
  [[nodiscard]] bool unlock(ConstBytes file, const Owner& owner, Range range);
  // Drops a waiter. False if there was none.
  bool cancel(ConstBytes file, const Owner& owner, Range range);

  bool holds(ConstBytes file, const Owner& owner) const;
  bool holds(const Owner& owner) const;
  // The client's locked ranges.
  size_t count(Protocol protocol, uint64_t client) const;
  bool client_holds(Protocol protocol, uint64_t client) const {
    return count(protocol, client) > 0;
  }

  // These drop waiters too.
  void release(ConstBytes file, const Owner& owner);
  void release(const Owner& owner);
  void release_client(Protocol protocol, uint64_t client);

  // NFSv4 sets it before serving begins. NLM calls evict() with the owner of a conflicting lock.
  void set_evictor(Evictor evictor) { evictor_ = std::move(evictor); }
  Task<bool> evict(Owner holder) const;

 private:
  class State;
  std::unique_ptr<State> state_;
  Evictor evictor_;
};

}  // namespace casement::nfsd::locks
