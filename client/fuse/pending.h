#pragma once

#include "casement/nfs.h"
#include "core/sync.h"

namespace casement::fuse {

// Starts a call of the client when awaited, and resumes on this loop with its result.
template <class T>
class Pending : public Waiter {
 public:
  // Runs on the client's thread as soon as the call has succeeded.
  using Shortcut = std::function<void(const nfs::Result<T>&)>;

  explicit Pending(nfs::Call<T> call, Shortcut shortcut = {})
      : call_(std::move(call)), shortcut_(std::move(shortcut)) {}

  void await_suspend(std::coroutine_handle<> coroutine) {
    remember(coroutine);
    std::move(call_).start([this, &loop = Loop::current()](nfs::Result<T> result) {
      if (result && shortcut_) shortcut_(result);
      result_ = std::move(result);
      loop.post(*this);
    });
  }
  nfs::Result<T> await_resume() { return std::move(result_); }

 private:
  nfs::Call<T> call_;
  Shortcut shortcut_;
  nfs::Result<T> result_;
};

template <class T>
Pending<T> operator co_await(nfs::Call<T>&& call) {
  return Pending<T>(std::move(call));
}

}  // namespace casement::fuse
