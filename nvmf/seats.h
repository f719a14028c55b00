#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "core/loop.h"
#include "transport/address.h"

namespace casement::nvmf {

// Shares out a bounded number of queues. A host, known by its address, may hold three quarters of
// what the others leave. A queue that serves no I/O controller yet gives way to a newcomer that
// lacks room. Any thread may use it.
class Seats : Pinned {
 public:
  // One queue's place, from its acceptance until its last command has ended.
  class Seat : public ListHook, Pinned {
   public:
    Seat(Seats& seats, const transport::Address& remote, Loop& loop)
        : seats_(seats), host_(remote.host()), loop_(loop) {}
    ~Seat();

    // On the queue's loop, where `review` then runs when the seat or the right to it may be gone.
    void occupy(std::function<void()> review) { *review_ = std::move(review); }
    // From now on it gives way to nobody. False if it is too late.
    bool settle();
    bool evicted();
    // How many more its host could take now.
    size_t room();

   private:
    friend class Seats;
    enum class State : uint8_t { kWaiting, kSettled, kEvicted };
    void ask_for_review();
    void evict();

    Seats& seats_;
    const transport::Address::Host host_;
    Loop& loop_;
    // A request for a review may outlive the seat.
    const std::shared_ptr<std::function<void()>> review_ =
        std::make_shared<std::function<void()>>();
    State state_ = State::kWaiting;
  };

  explicit Seats(size_t limit) : limit_(limit) {}

  // For a queue that is about to be started on that loop.
  Result<std::unique_ptr<Seat>> take(const transport::Address& remote, Loop& loop);
  void review_all();
  // Frees descriptors: the older half of those that would give way do so now.
  void shed();

 private:
  struct Census {
    size_t taken = 0;
    size_t leaving = 0;
    size_t held = 0;  // by the host, as is the share
    size_t share = 0;
    Seat* oldest_waiting_own = nullptr;
    Seat* oldest_waiting_other = nullptr;
  };
  Census census(const transport::Address::Host& host);

  const size_t limit_;
  std::mutex mutex_;
  List<Seat> seats_;
};

}  // namespace casement::nvmf
