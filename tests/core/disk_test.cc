#include "core/disk.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "core/sync.h"

namespace casement {
namespace {

class DiskTest : public testing::TestWithParam<Loop::DiskIo> {
 protected:
  void SetUp() override {
    if (GetParam() == Loop::DiskIo::kRingIfAllowed && loop.ring() == nullptr) {
      GTEST_SKIP() << "io_uring is refused here";
    }
  }

  Loop loop{GetParam()};
  Fd file{memfd_create("disk", 0)};
  std::array<std::byte, 8> bytes{};
};

Task<> write_own_offset(int fd, uint64_t offset) {
  const Result<size_t> count =
      co_await disk::write(fd, std::as_bytes(std::span(&offset, 1)), offset);
  EXPECT_EQ(count.value_or(0), sizeof offset);
}

TEST_P(DiskTest, MoreCallsThanTheRingHoldsAllLand) {
  std::vector<uint64_t> words(1000);
  TaskGroup group;
  for (size_t index = 0; index < words.size(); ++index) {
    group.spawn(write_own_offset(file.get(), index * 8));
  }
  block_on(group.join());
  EXPECT_TRUE(block_on(disk::sync(file.get(), disk::Sync::kData)));
  EXPECT_TRUE(block_on(disk::sync(file.get(), disk::Sync::kDataAndMetadata)));
  ASSERT_EQ(block_on(disk::read(file.get(), std::as_writable_bytes(std::span(words)), 0)).value(),
            8000);
  for (size_t index = 0; index < words.size(); ++index) ASSERT_EQ(words[index], index * 8);
}

TEST_P(DiskTest, ReadsAreShortAtTheEndThatFallocateSet) {
  ASSERT_TRUE(block_on(disk::fallocate(file.get(), 0, 100, 3)));
  EXPECT_EQ(block_on(disk::read(file.get(), bytes, 100)).value(), 3);
  EXPECT_EQ(block_on(disk::read(file.get(), bytes, 103)).value(), 0);
}

TEST_P(DiskTest, FailuresCarryTheirCode) {
  EXPECT_EQ(block_on(disk::read(-1, bytes, 0)).error().code, EBADF);
  EXPECT_EQ(block_on(disk::sync(-1, disk::Sync::kData)).error().code, EBADF);
  EXPECT_EQ(block_on(disk::write(file.get(), bytes, UINT64_MAX)).error().code, EINVAL);
}

INSTANTIATE_TEST_SUITE_P(On, DiskTest,
                         testing::Values(Loop::DiskIo::kRingIfAllowed, Loop::DiskIo::kWorkers),
                         [](const auto& test) { return test.index == 0 ? "Ring" : "Workers"; });

}  // namespace
}  // namespace casement
