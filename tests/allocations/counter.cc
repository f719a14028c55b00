#include "tests/allocations/counter.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace {
std::atomic<size_t> everywhere = 0;
thread_local size_t here = 0;
}  // namespace

// Out of line, or g++ sees free() called on the result of new.
[[gnu::noinline]] void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++everywhere;
  ++here;
  return std::malloc(size);
}
[[gnu::noinline]] void* operator new(size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}

namespace casement::allocations {

size_t by_this_thread() { return here; }
size_t by_other_threads() { return everywhere - here; }

}  // namespace casement::allocations
