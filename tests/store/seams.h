#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

// Calls that the linker routes through the tests. Those that go to io_uring do not pass here.
namespace casement::store::test {

struct Seams {
  // Runs before each sync, and returns the errno to fail it with, or 0.
  std::function<int(int fd)> on_sync;
  std::atomic<size_t> longest_transfer = SIZE_MAX;
  std::atomic<bool> no_kernel_handles = false;
  std::atomic<size_t> directory_reads = 0;
};

Seams& seams();
void reset_seams();
size_t allocations_of_this_thread();

}  // namespace casement::store::test
