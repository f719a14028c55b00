#pragma once

#include <coroutine>
#include <cstddef>
#include <mutex>
#include <optional>
#include <type_traits>

#include "core/loop.h"
#include "core/task.h"

// Ways for tasks to wait. All but SharedCondition belong to one loop. A waiter always resumes from
// the loop, never inside the call that woke it.
namespace casement {

// A suspended coroutine, as a job that resumes it.
class Waiter : public Job {
 public:
  bool await_ready() const noexcept { return false; }
  void await_resume() const noexcept {}

 protected:
  void remember(std::coroutine_handle<> coroutine) {
    action = [coroutine] { coroutine.resume(); };
  }
};

// while (!ready) co_await condition.wait();
class Condition : Pinned {
 public:
  struct Wait : Waiter {
    explicit Wait(Condition& condition) : condition(condition) {}
    void await_suspend(std::coroutine_handle<> coroutine) {
      remember(coroutine);
      condition.waiters_.push_back(*this);
    }
    Condition& condition;
  };

  [[nodiscard]] Wait wait() { return Wait(*this); }
  void notify_all();

 private:
  List<Job> waiters_;
};

// A condition for state that loops share under a mutex. Both calls need that mutex held; wait()
// lets go of it while suspended and has it again on return.
class SharedCondition : Pinned {
 public:
  struct Wait : Waiter {
    Wait(SharedCondition& condition, std::unique_lock<std::mutex>& lock)
        : condition(condition), lock(lock) {}
    void await_suspend(std::coroutine_handle<> coroutine) {
      remember(coroutine);
      condition.waiters_.push_back(*this);
      lock.unlock();
    }
    void await_resume() { lock.lock(); }
    SharedCondition& condition;
    std::unique_lock<std::mutex>& lock;
    Loop& loop = Loop::current();
  };

  [[nodiscard]] Wait wait(std::unique_lock<std::mutex>& lock) { return {*this, lock}; }
  void notify_all();

 private:
  List<Wait> waiters_;
};

// Hands out units in the order asked.
class Semaphore : Pinned {
 public:
  struct Acquire : Waiter {
    Acquire(Semaphore& semaphore, size_t units) : semaphore(semaphore), units(units) {}
    bool await_ready() { return semaphore.try_acquire(units); }
    void await_suspend(std::coroutine_handle<> coroutine) {
      remember(coroutine);
      semaphore.waiters_.push_back(*this);
    }
    Semaphore& semaphore;
    size_t units;
  };

  explicit Semaphore(size_t units) : available_(units) {}

  [[nodiscard]] Acquire acquire(size_t units = 1) { return {*this, units}; }
  bool offers(size_t units = 1) const { return waiters_.empty() && available_ >= units; }
  bool try_acquire(size_t units = 1);
  void release(size_t units = 1);

 private:
  size_t available_;
  List<Acquire> waiters_;
};

// Runs tasks side by side. Join it before destroying anything that they use.
class TaskGroup : Pinned {
 public:
  // Runs the task up to its first suspension.
  void spawn(Task<> task);
  Task<> join();
  size_t size() const { return running_; }

 private:
  struct Detached;
  Detached run(Task<> task);

  size_t running_ = 0;
  Condition emptied_;
};

// Lets everything else on the loop have a turn.
struct Yield : Waiter {
  void await_suspend(std::coroutine_handle<> coroutine) {
    remember(coroutine);
    Loop::current().poll(*this);
  }
};

Task<> sleep_for(Clock::duration delay);

namespace detail {
void run_to_end(Task<> task);

template <class T>
Task<> store_result(Task<T> task, std::optional<T>& result) {
  result.emplace(co_await task);
}
}  // namespace detail

// Runs the current loop until the task ends. For main() and tests, never inside a task.
template <class T>
T block_on(Task<T> task) {
  if constexpr (std::is_void_v<T>) {
    detail::run_to_end(std::move(task));
  } else {
    std::optional<T> result;
    detail::run_to_end(detail::store_result(std::move(task), result));
    return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): the task has ended
  }
}

}  // namespace casement
