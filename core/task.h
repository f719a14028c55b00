#pragma once

#include <coroutine>
#include <cstddef>
#include <exception>
#include <optional>
#include <utility>

namespace casement {
namespace detail {

// Coroutine frames come from per-thread free lists, so a warm request allocates nothing.
struct PooledFrame {
  static void* operator new(size_t size);  // NOLINT(misc-new-delete-overloads): sized delete below
  static void operator delete(void* frame, size_t size);
};

struct PromiseBase : PooledFrame {
  struct ResumeWaiter : std::suspend_always {
    template <class Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> self) const noexcept {
      return self.promise().waiter;
    }
  };

  std::suspend_always initial_suspend() const noexcept { return {}; }
  ResumeWaiter final_suspend() const noexcept { return {}; }
  // Failures travel as Results. An exception in a task is a bug or exhausted memory.
  void unhandled_exception() const noexcept { std::terminate(); }

  std::coroutine_handle<> waiter = std::noop_coroutine();
};

template <class T>
struct Promise : PromiseBase {
  void return_value(T result) { value.emplace(std::move(result)); }
  T take() { return std::move(*value); }  // NOLINT(bugprone-unchecked-optional-access)
  std::optional<T> value;
};

template <>
struct Promise<void> : PromiseBase {
  void return_void() const {}
  void take() const {}
};

}  // namespace detail

// A coroutine that starts when awaited, and stays on the loop that started it.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : detail::Promise<T> {  // NOLINT(readability-identifier-naming)
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const noexcept { return false; }
  // Runs the task as a plain call. Symmetric transfer would overflow the stack in a long loop of
  // tasks that never suspend, because unoptimised builds do not make it a tail call.
  bool await_suspend(std::coroutine_handle<> waiter) {
    handle_.resume();
    if (handle_.done()) return false;
    handle_.promise().waiter = waiter;
    return true;
  }
  T await_resume() { return handle_.promise().take(); }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace casement
