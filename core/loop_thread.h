#pragma once

#include <functional>
#include <thread>

#include "core/loop.h"
#include "core/task.h"

namespace casement {

// A thread that runs a loop until it is destroyed. Its tasks must have ended by then.
class LoopThread : Pinned {
 public:
  LoopThread();
  ~LoopThread();

  Loop& loop() const { return *loop_; }
  // Runs the action on the loop and waits for it. Not for use from that loop.
  void call(const std::function<void()>& action) const;

 private:
  Loop* loop_ = nullptr;
  bool done_ = false;
  std::jthread thread_;
};

// Runs a task on another loop, and resumes on this one when it has ended.
Task<> run_on(Loop& other, Task<> task);

}  // namespace casement
