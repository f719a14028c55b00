#include "core/sync.h"

namespace casement {
namespace {

Task<> run_and_mark(Task<> task, bool& done) {
  co_await task;
  done = true;
}

}  // namespace

void Condition::notify_all() {
  while (!waiters_.empty()) {
    Job& waiter = waiters_.front();
    waiters_.pop_front();
    Loop::current().schedule(waiter);
  }
}

void SharedCondition::notify_all() {
  while (!waiters_.empty()) {
    Wait& waiter = waiters_.front();
    waiters_.pop_front();
    if (waiter.loop.is_current()) {
      waiter.loop.schedule(waiter);
    } else {
      waiter.loop.post(waiter);
    }
  }
}

bool Semaphore::try_acquire(size_t units) {
  if (!offers(units)) return false;
  available_ -= units;
  return true;
}

void Semaphore::release(size_t units) {
  available_ += units;
  while (!waiters_.empty() && waiters_.front().units <= available_) {
    Acquire& waiter = waiters_.front();
    waiters_.pop_front();
    available_ -= waiter.units;
    Loop::current().schedule(waiter);
  }
}

struct TaskGroup::Detached {
  struct promise_type : detail::PooledFrame {  // NOLINT(readability-identifier-naming)
    Detached get_return_object() const { return {}; }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const {}
    void unhandled_exception() const { std::terminate(); }
  };
};

TaskGroup::Detached TaskGroup::run(Task<> task) {
  ++running_;
  co_await task;
  if (--running_ == 0) emptied_.notify_all();
}

void TaskGroup::spawn(Task<> task) { run(std::move(task)); }

Task<> TaskGroup::join() {
  while (running_ > 0) co_await emptied_.wait();
}

Task<> sleep_for(Clock::duration delay) {
  Condition elapsed;
  Timer timer([&elapsed] { elapsed.notify_all(); });
  timer.start(delay);
  co_await elapsed.wait();
}

void detail::run_to_end(Task<> task) {
  bool done = false;
  TaskGroup group;
  group.spawn(run_and_mark(std::move(task), done));
  Loop::current().run_until(done);
}

}  // namespace casement
