#include "nvmf/seats.h"

#include <fmt/core.h>

#include <algorithm>

namespace casement::nvmf {

Seats::Seat::~Seat() {
  *review_ = nullptr;
  const std::scoped_lock lock(seats_.mutex_);
  unlink();
}

bool Seats::Seat::settle() {
  const std::scoped_lock lock(seats_.mutex_);
  if (state_ == State::kEvicted) return false;
  state_ = State::kSettled;
  return true;
}

bool Seats::Seat::evicted() {
  const std::scoped_lock lock(seats_.mutex_);
  return state_ == State::kEvicted;
}

size_t Seats::Seat::room() {
  const std::scoped_lock lock(seats_.mutex_);
  const Census now = seats_.census(host_);
  return now.share - std::min(now.share, now.held);
}

void Seats::Seat::ask_for_review() {
  loop_.post([review = review_] {
    if (*review) (*review)();
  });
}

void Seats::Seat::evict() {
  state_ = State::kEvicted;
  ask_for_review();
}

Seats::Census Seats::census(const transport::Address::Host& host) {
  Census result;
  size_t left = limit_;
  for (Seat& seat : seats_) {
    if (seat.state_ == Seat::State::kEvicted) {
      ++result.leaving;
      continue;
    }
    ++result.taken;
    const bool own = seat.host_ == host;
    if (own) ++result.held;
    Seat*& oldest = own ? result.oldest_waiting_own : result.oldest_waiting_other;
    if (seat.state_ == Seat::State::kWaiting && oldest == nullptr) oldest = &seat;
    if (seat.state_ == Seat::State::kSettled && !own) --left;
  }
  result.share = left - (left / 4);
  return result;
}

Result<std::unique_ptr<Seats::Seat>> Seats::take(const transport::Address& remote, Loop& loop) {
  auto seat = std::make_unique<Seat>(*this, remote, loop);
  const std::scoped_lock lock(mutex_);
  const Census now = census(seat->host_);
  if (now.held >= now.share || now.taken >= limit_) {
    Seat* yielding = now.held >= now.share ? now.oldest_waiting_own : now.oldest_waiting_other;
    if (yielding == nullptr || now.leaving >= limit_) {
      return fail(EBUSY, fmt::format("{} of {} NVMe queues are open, and it has its share of {}; "
                                     "connect hosts with a lower --nr-io-queues, or raise --memory",
                                     now.taken, limit_, now.share));
    }
    yielding->evict();
  }
  seats_.push_back(*seat);
  return seat;
}

void Seats::shed() {
  const std::scoped_lock lock(mutex_);
  auto left = std::ranges::count(seats_, Seat::State::kWaiting, &Seat::state_) / 2;
  for (Seat& seat : seats_) {
    if (seat.state_ == Seat::State::kWaiting && left-- > 0) seat.evict();
  }
}

void Seats::review_all() {
  const std::scoped_lock lock(mutex_);
  for (Seat& seat : seats_) seat.ask_for_review();
}

}  // namespace casement::nvmf
