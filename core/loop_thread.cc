#include "core/loop_thread.h"

#include <future>
#include <optional>

#include "core/sync.h"

namespace casement {
namespace {

struct Excursion : Waiter {
  Excursion(Loop& away, Task<>& task) : away(away), task(task) {}

  void await_suspend(std::coroutine_handle<> coroutine) {
    remember(coroutine);
    away.post(leave);
  }
  Task<> run() {
    co_await task;
    // Going home destroys this object, so it waits until the group has let go of this task.
    away.schedule(go_home);
  }

  Loop& home = Loop::current();
  Loop& away;
  Task<>& task;
  TaskGroup group;
  Job leave{[this] { group.spawn(run()); }};
  Job go_home{[this] { home.post(*this); }};
};

}  // namespace

Task<> run_on(Loop& other, Task<> task) {
  task.keep_frame();
  Excursion excursion(other, task);
  co_await excursion;
}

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
