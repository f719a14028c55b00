#include "core/loop_thread.h"

#include <future>
#include <optional>

namespace casement {

LoopThread::LoopThread() {
  std::promise<Loop*> promise;
  std::future<Loop*> started = promise.get_future();
  thread_ = std::jthread([this, promise = std::move(promise)]() mutable {
    std::optional<Loop> loop;
    try {
      promise.set_value(&loop.emplace());
    } catch (...) {
      promise.set_exception(std::current_exception());
      return;
    }
    loop->run_until(done_);
  });
  loop_ = started.get();
}

LoopThread::~LoopThread() {
  loop_->post([this] { done_ = true; });
}

void LoopThread::call(const std::function<void()>& action) const {
  const auto task = std::make_shared<std::packaged_task<void()>>(action);
  std::future<void> finished = task->get_future();
  loop_->post([task] { (*task)(); });
  finished.get();
}

}  // namespace casement
