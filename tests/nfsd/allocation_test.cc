#include "tests/allocations/counter.h"
#include "tests/nfsd/served.h"

namespace casement::nfsd {
namespace {

TEST_P(Served, WarmReadsAndWritesAllocateNothingOnTheServer) {
  const Fh file = put_file("file");
  const std::string data = seeded_bytes(128 * kKiB, 1);
  const auto allocations_in_batch = [&] {
    const size_t before = allocations::by_other_threads();
    for (unsigned round = 0; round < 10; ++round) {
      const count3 length = round % 2 == 0 ? 100 : 128 * kKiB;
      const stable_how3 stable = round < 2 ? FILE_SYNC : UNSTABLE;
      EXPECT_EQ(write(file, 0, std::string_view(data).substr(0, length), stable).status, NFS3_OK);
      EXPECT_EQ(read(file, 0, length).status, NFS3_OK);
      EXPECT_EQ(getattr(file).status, NFS3_OK);
    }
    return allocations::by_other_threads() - before;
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
