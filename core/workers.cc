#include "core/workers.h"

#include <condition_variable>
#include <thread>
#include <vector>

namespace casement::detail {
namespace {

// Enough to keep a disk's queue busy with calls that io_uring lacks.
constexpr size_t kMaxWorkers = 32;

class Workers : Pinned {
 public:
  void submit(Offloaded& call) {
    {
      const std::scoped_lock lock(mutex_);
      queue_.push_back(call);
      if (++unfinished_ > threads_.size() && threads_.size() < kMaxWorkers) {
        threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
      }
    }
    wake_.notify_one();
  }

 private:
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
  std::vector<std::jthread> threads_;
};

}  // namespace

void Offloaded::await_suspend(std::coroutine_handle<> coroutine) {
  static Workers workers;
  remember(coroutine);
  workers.submit(*this);
}

void Offloaded::execute() {
  work();
  loop_.post(*this);
}

}  // namespace casement::detail
