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

// What a task shares with its coroutine. The result lies in the task, so that a coroutine that ends
// without having waited can free its frame as it returns.
struct Link {
  std::coroutine_handle<> coroutine;  // null once it has freed itself
  std::coroutine_handle<> waiter;     // while null, the coroutine frees itself when it ends
};

template <class T>
struct LinkWithResult : Link {
  T take() { return std::move(*result); }  // NOLINT(bugprone-unchecked-optional-access)
  std::optional<T> result;
};

template <>
struct LinkWithResult<void> : Link {
  void take() const {}
};

struct PromiseBase : PooledFrame {
  struct End {
    bool await_ready() const noexcept {
      if (link->waiter) return false;
      link->coroutine = {};
      return true;
    }
    std::coroutine_handle<> await_suspend(std::coroutine_handle<> /*self*/) const noexcept {
      return link->waiter;
    }
    void await_resume() const noexcept {}
    Link* link;
  };

  std::suspend_always initial_suspend() const noexcept { return {}; }
  End final_suspend() const noexcept { return {link}; }
  // Failures travel as Results. An exception in a task is a bug or exhausted memory.
  void unhandled_exception() const noexcept { std::terminate(); }

  Link* link = nullptr;
};

template <class T>
struct Promise : PromiseBase {
  void return_value(T result) const {
    static_cast<LinkWithResult<T>*>(link)->result.emplace(std::move(result));
  }
};

template <>
struct Promise<void> : PromiseBase {
  void return_void() const {}
};

}  // namespace detail

// A coroutine that starts when awaited, and stays on the loop that started it.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : detail::Promise<T> {  // NOLINT(readability-identifier-naming)
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
  };

  // For a function that turns out not to need a coroutine.
  template <class... Arguments>
  static Task ready(Arguments&&... arguments) {
    Task task{Handle()};
    task.link_.result.emplace(std::forward<Arguments>(arguments)...);
    return task;
  }

  // Only before it is awaited.
  Task(Task&& other) noexcept : link_(std::move(other.link_)) { other.link_.coroutine = {}; }
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (link_.coroutine) link_.coroutine.destroy();
  }

  // For a task that another thread will await: its frame must return to this thread's free list.
  void keep_frame() { link_.waiter = std::noop_coroutine(); }

  bool await_ready() const noexcept { return !link_.coroutine; }
  // Runs the task as a plain call. Symmetric transfer would overflow the stack in a long loop of
  // tasks that never suspend, because unoptimised builds do not make it a tail call.
  bool await_suspend(std::coroutine_handle<> waiter) {
    Handle::from_address(link_.coroutine.address()).promise().link = &link_;
    link_.coroutine.resume();
    if (!link_.coroutine || link_.coroutine.done()) return false;
    link_.waiter = waiter;
    return true;
  }
  T await_resume() { return link_.take(); }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) { link_.coroutine = handle; }

  detail::LinkWithResult<T> link_;
};

}  // namespace casement
