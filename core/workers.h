#pragma once

#include <optional>
#include <type_traits>

#include "core/sync.h"

namespace casement {
namespace detail {

class Offloaded : public Waiter {
 public:
  void await_suspend(std::coroutine_handle<> coroutine);
  // On a worker.
  void execute();

 protected:
  ~Offloaded() = default;

 private:
  virtual void work() = 0;
  Loop& loop_ = Loop::current();
};

template <class Function, class T = std::invoke_result_t<Function&>>
class OffloadedCall final : public Offloaded {
 public:
  explicit OffloadedCall(Function function) : function_(std::move(function)) {}
  T await_resume() {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): work() has run
    if constexpr (!std::is_void_v<T>) return std::move(*result_);
  }

 private:
  void work() override {
    if constexpr (std::is_void_v<T>) {
      function_();
    } else {
      result_.emplace(function_());
    }
  }

  Function function_;
  std::optional<std::conditional_t<std::is_void_v<T>, bool, T>> result_;
};

}  // namespace detail

// Runs a blocking call on a worker thread, and resumes on this loop with its result:
//   auto result = co_await offload([&] { return blocking_call(argument); });
// Workers are few, so the call must not wait for another offloaded call to start.
template <class Function>
[[nodiscard]] auto offload(Function function) {
  return detail::OffloadedCall<Function>(std::move(function));
}

}  // namespace casement
