#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

// Calls that the linker routes through the tests. Those that go to io_uring do not pass here.
namespace casement::store::test {

struct Seams {
  // Runs before each sync, and returns the errno to fail it with, or 0.
  std::function<int(int fd)> on_sync;
  std::atomic<size_t> longest_transfer = SIZE_MAX;
  std::atomic<bool> no_kernel_handles = false;
  // As after a cache drop, the kernel has no path for what it opens by handle.
  std::atomic<bool> pathless_by_handle = false;
  std::atomic<size_t> pathless_answers = 0;
  std::atomic<size_t> directory_reads = 0;
  // Runs after each read of a directory.
  std::function<void(int fd)> on_directory_read;
  std::atomic<std::chrono::seconds> clock_ahead;
};

Seams& seams();
void reset_seams();
size_t allocations_of_this_thread();

}  // namespace casement::store::test
