#include "core/workers.h"

#include <condition_variable>
#include <list>
#include <system_error>
#include <thread>
#include <vector>

#include "core/log.h"

namespace casement::detail {
namespace {

// Enough to keep a disk's queue busy with calls that io_uring lacks.
constexpr size_t kMaxWorkers = 32;

// One worker at a time is being woken, and it wakes the next if calls still wait. So calls that
// block spread over many workers, while a few get through those that do not, with few switches.
class Workers : Pinned {
 public:
  Workers() { idle_.reserve(kMaxWorkers); }

  ~Workers() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    for (Worker& worker : workers_) worker.wake.notify_one();
    for (Worker& worker : workers_) worker.thread.join();
  }

  // False if there is no worker, and none can be started.
  bool submit(Offloaded& call) {
    std::unique_lock lock(mutex_);
    if (workers_.empty()) add_worker();
    if (workers_.empty()) return false;
    queue_.push_back(call);
    unlock_and_rouse(lock);
    return true;
  }

 private:
  struct Worker {
    std::condition_variable wake;
    std::thread thread;
  };

  void add_worker() try {
    Worker& worker = workers_.emplace_back();
    worker.thread = std::thread([this, &worker] { serve(worker); });
    idle_.push_back(&worker);
  } catch (const std::system_error& error) {
    workers_.pop_back();
    if (std::exchange(warned_, true)) return;
    log::warning(
        "cannot start more than {} worker threads: {}; raise the limit on tasks for more speed",
        workers_.size(), error.what());
  }

  void unlock_and_rouse(std::unique_lock<std::mutex>& lock) {
    Worker* chosen = nullptr;
    if (roused_ == nullptr && !queue_.empty() && !stopping_) {
      if (idle_.empty() && workers_.size() < kMaxWorkers) add_worker();
      if (!idle_.empty()) {
        roused_ = chosen = idle_.back();  // the one whose cache is warmest
        idle_.pop_back();
      }
    }
    lock.unlock();
    if (chosen != nullptr) chosen->wake.notify_one();
  }

  void serve(Worker& self) {
    std::unique_lock lock(mutex_);
    while (true) {
      self.wake.wait(lock, [&] { return roused_ == &self || stopping_; });
      if (roused_ != &self) return;
      roused_ = nullptr;
      while (!queue_.empty()) {
        Offloaded& call = queue_.front();
        queue_.pop_front();
        unlock_and_rouse(lock);
        call.execute();
        lock.lock();
      }
      idle_.push_back(&self);
    }
  }

  std::mutex mutex_;
  List<Offloaded> queue_;
  std::list<Worker> workers_;
  std::vector<Worker*> idle_;
  Worker* roused_ = nullptr;
  bool stopping_ = false;
  bool warned_ = false;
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
