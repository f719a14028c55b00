#include "core/workers.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <atomic>
#include <latch>

namespace casement {
namespace {

// While it lives, new threads want a larger stack than any address space holds.
class NoNewThreads : Pinned {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&usual_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, size_t{1} << 60U);
    EXPECT_EQ(pthread_setattr_default_np(&huge), 0);
    pthread_attr_destroy(&huge);
  }
  ~NoNewThreads() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_{};
};

Task<> count_on_a_worker(std::atomic<int>& count) {
  co_await offload([&] { ++count; });
}

Task<> meet_on_a_worker(std::latch& everyone, int& met) {
  co_await offload([&] { everyone.arrive_and_wait(); });
  ++met;
}

TEST(WorkersTest, CallsRunWhenNoMoreThreadsCanStart) {
  const Loop loop;
  std::atomic<int> count = 0;
  // First with no worker at all, then with one.
  for (int round = 0; round < 2; ++round) {
    {
      const NoNewThreads limit;
      TaskGroup calls;
      for (int call = 0; call < 100; ++call) calls.spawn(count_on_a_worker(count));
      block_on(calls.join());
    }
    block_on(count_on_a_worker(count));
  }
  EXPECT_EQ(count, 202);
}

TEST(WorkersTest, CallsThatBlockEachGetAWorker) {
  constexpr int kCalls = 32;
  const Loop loop;
  std::latch everyone(kCalls);
  int met = 0;
  TaskGroup calls;
  for (int call = 0; call < kCalls; ++call) calls.spawn(meet_on_a_worker(everyone, met));
  block_on(calls.join());
  EXPECT_EQ(met, kCalls);
}

}  // namespace
}  // namespace casement
