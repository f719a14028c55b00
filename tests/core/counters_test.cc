#include "core/counters.h"

#include <gtest/gtest.h>

#include <numeric>
#include <thread>

namespace casement::counters {
namespace {

Total total_of(std::string_view protocol, std::string_view operation) {
  for (const Total& total : totals()) {
    if (total.protocol == protocol && total.operation == operation) return total;
  }
  return {};
}

TEST(Counters, AddUpThreadsThatRunAndThoseThatHaveEnded) {
  constexpr uint64_t kCalls = 31000;
  const auto count = [] {
    for (uint64_t call = 0; call < kCalls; ++call)
      Operation(Protocol::kNfs3, 6).finish(call % 10 != 0, 3);
  };
  for (int wave = 0; wave < 2; ++wave) {
    const std::array threads{std::jthread(count), std::jthread(count)};
    const uint64_t earlier = total_of("nfs3", "READ").calls;
    EXPECT_GE(total_of("nfs3", "READ").calls, earlier);
  }
  const Total total = total_of("nfs3", "READ");
  EXPECT_EQ(total.calls, 4 * kCalls);
  EXPECT_EQ(total.errors, 4 * kCalls / 10);
  EXPECT_EQ(total.bytes, 12 * kCalls);
  const uint64_t timed = std::reduce(total.buckets.begin(), total.buckets.end());
  EXPECT_GE(timed, 4 * kCalls / 31);
  EXPECT_LE(timed, (4 * kCalls / 31) + 202);
}

TEST(Counters, EveryNumberHasANameFromABoundedSet) {
  for (uint32_t number = 0; number < 200; ++number) {
    add_bytes(Protocol::kNfs4, number, number);
    Operation(Protocol::kNfs4, number).finish(true);
    Operation(Protocol::kNvmeAdmin, number).finish(true, number);
  }
  EXPECT_EQ(total_of("nfs4", "READ").bytes, 25);
  EXPECT_EQ(total_of("nfs4", "SEQUENCE").bytes, 53);
  EXPECT_EQ(total_of("nfs4", "REMOVEXATTR").bytes, 75);
  EXPECT_EQ(total_of("nfs4", "OTHER").calls, 200 - 73);
  EXPECT_EQ(total_of("nvme-admin", "KEEP_ALIVE").bytes, 0x18);
  EXPECT_EQ(total_of("nvme-admin", "FABRICS").bytes, 0x7f);
}

TEST(Counters, ABucketEndsAtItsPowerOfTwo) {
  using std::chrono::nanoseconds;
  for (const auto& [time, bucket] : std::initializer_list<std::pair<int64_t, size_t>>{
           {0, 0}, {1000, 0}, {1001, 1}, {2000, 1}, {2001, 2}, {1024000, 10}, {INT64_MAX, 24}}) {
    detail::Row row;
    row.add_time(nanoseconds(time));
    EXPECT_EQ(row.buckets.at(bucket).get(), 1) << time;
  }
}

}  // namespace
}  // namespace casement::counters
