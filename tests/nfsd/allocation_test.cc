#include <atomic>
#include <cstdlib>

#include "tests/nfsd/served.h"

namespace {
std::atomic<size_t> allocations_by_others = 0;
thread_local bool is_test_thread = false;
}  // namespace

// Out of line, or g++ sees free() called on the result of new.
[[gnu::noinline]] void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  if (!is_test_thread) ++allocations_by_others;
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

namespace casement::nfsd {
namespace {

TEST_P(Served, WarmReadsAndWritesAllocateNothingOnTheServer) {
  is_test_thread = true;
  const Fh file = put_file("file");
  const std::string data = seeded_bytes(128 * kKiB, 1);
  const auto allocations_in_batch = [&] {
    const size_t before = allocations_by_others;
    for (unsigned round = 0; round < 10; ++round) {
      const count3 length = round % 2 == 0 ? 100 : 128 * kKiB;
      const stable_how3 stable = round < 2 ? FILE_SYNC : UNSTABLE;
      EXPECT_EQ(write(file, 0, std::string_view(data).substr(0, length), stable).status, NFS3_OK);
      EXPECT_EQ(read(file, 0, length).status, NFS3_OK);
      EXPECT_EQ(getattr(file).status, NFS3_OK);
    }
    return allocations_by_others - before;
  };
  ASSERT_GT(allocations_in_batch(), 0) << "a cold server allocates, so the counter must move";
  // A worker thread may start in any batch, and the store tidies up once a second. An allocation
  // that belongs to a request would show in every batch.
  size_t fewest = SIZE_MAX;
  for (int batch = 0; batch < 200 && fewest > 0; ++batch) {
    fewest = std::min(fewest, allocations_in_batch());
  }
  EXPECT_EQ(fewest, 0);
}

}  // namespace
}  // namespace casement::nfsd
