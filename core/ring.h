#pragma once

#include <memory>
#include <optional>

#include "core/sync.h"

struct io_uring;
struct io_uring_sqe;

namespace casement {

// A loop's io_uring. One system call submits everything that a turn asked for.
class Ring : Pinned {
 public:
  // Null where the kernel or a container refuses io_uring.
  static std::unique_ptr<Ring> create();
  explicit Ring(std::unique_ptr<io_uring> ring);
  ~Ring();

  // Returns a count, or a negative errno value.
  Task<int> execute(const io_uring_sqe& request);
  // Wakes the tasks whose requests have ended, without a system call.
  void reap();

 private:
  void submit();

  std::unique_ptr<io_uring> ring_;
  Semaphore entries_;
  Job submit_job_{[this] { submit(); }};
  std::optional<Watch> watch_;
};

}  // namespace casement
