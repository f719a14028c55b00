#pragma once

#include <algorithm>
#include <atomic>
#include <functional>

#include "core/loop.h"

namespace casement::nfsd::locks {

// The time after a restart in which clients take back their locks, and nobody gets a new one. Each
// protocol says what it waits for before serving begins; if none does, there is no grace period.
// After that, any thread may call it.
class Grace : Pinned {
 public:
  using Now = std::function<Clock::time_point()>;

  explicit Grace(Now now = Clock::now) : now_(std::move(now)) {}

  // Lasts until client_finished() has been called for each, but no longer than `longest`.
  void await_clients(size_t count, Clock::duration longest) {
    awaited_ = count;
    awaited_until_ = now() + longest;
  }
  // Lasts at least this long, for clients that cannot say when they have finished.
  void hold_for(Clock::duration time) { held_until_ = std::max(held_until_, now() + time); }

  // Once for each awaited client.
  void client_finished() { --awaited_; }
  // Once false, it stays so.
  bool active() const {
    const Clock::time_point time = now();
    return time < held_until_ || (awaited_ > 0 && time < awaited_until_);
  }
  // The clock for leases too, so that a test moves both.
  Clock::time_point now() const { return now_(); }

 private:
  const Now now_;
  std::atomic<size_t> awaited_ = 0;
  Clock::time_point awaited_until_ = Clock::time_point::min();
  Clock::time_point held_until_ = Clock::time_point::min();
};

}  // namespace casement::nfsd::locks
