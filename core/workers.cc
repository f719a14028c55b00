#include "core/workers.h"

#include <condition_variable>
#include <system_error>
#include <thread>
#include <vector>

#include "core/log.h"

namespace casement::detail {
namespace {

// Enough to keep a disk's queue busy with calls that io_uring lacks.
constexpr size_t kMaxWorkers = 32;

class Workers : Pinned {
 public:
  // False if there is no worker, and none can be started.
  bool submit(Offloaded& call) {
    {
      const std::scoped_lock lock(mutex_);
      if (unfinished_ >= threads_.size() && threads_.size() < kMaxWorkers) add_thread();
      if (threads_.empty()) return false;
      queue_.push_back(call);
      ++unfinished_;
    }
    wake_.notify_one();
    return true;
  }

 private:
  void add_thread() try {
    threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  } catch (const std::system_error& error) {
    if (std::exchange(warned_, true)) return;
    log::warning(
        "cannot start more than {} worker threads: {}; raise the limit on tasks for more speed",
        threads_.size(), error.what());
  }

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [this] { return !queue_.empty(); })) {
      Offloaded& call = queue_.front();
      queue_.pop_front();
      lock.unlock();
      call.execute();
      lock.lock();
      --unfinished_;
    }
  }

  std::mutex mutex_;
  std::condition_variable_any wake_;
  List<Offloaded> queue_;
  size_t unfinished_ = 0;
  bool warned_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace

void Offloaded::await_suspend(std::coroutine_handle<> coroutine) {
  static Workers workers;
  remember(coroutine);
  if (!workers.submit(*this)) execute();
}

void Offloaded::execute() {
  work();
  loop_.post(*this);
}

}  // namespace casement::detail
