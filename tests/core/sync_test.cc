#include "core/sync.h"

#include <gmock/gmock.h>

#include <latch>
#include <set>

#include "core/loop_thread.h"
#include "core/workers.h"

namespace casement {
namespace {

Task<int> at_once() { co_return 1; }

Task<int> sum_without_suspending(int count) {
  int sum = 0;
  for (int index = 0; index < count; ++index) sum += co_await at_once();
  co_return sum;
}

Task<int> nested(int depth) {
  if (depth > 0) co_return 1 + co_await nested(depth - 1);
  co_await Yield();
  co_return 0;
}

TEST(TaskTest, ALongRunOfTasksThatNeverSuspendKeepsTheStackFlat) {
  Loop loop;
  EXPECT_EQ(block_on(sum_without_suspending(300'000)), 300'000);
}

TEST(TaskTest, ResultsClimbADeepChainAfterASuspension) {
  Loop loop;
  EXPECT_EQ(block_on(nested(500)), 500);
}

using Share = std::shared_ptr<int>;

Task<Share> hand_back(Share share, bool waits) {
  if (waits) co_await Yield();
  co_return share;
}

TEST(TaskTest, KeepsNothingOfAnArgumentOrAResultHoweverItEnds) {
  Loop loop;
  const auto share = std::make_shared<int>();
  const auto make = [&](int way) {
    return way == 0 ? Task<Share>::ready(share) : hand_back(share, way == 1);
  };
  for (int way = 0; way < 3; ++way) {
    EXPECT_EQ(block_on(make(way)), share);
    EXPECT_EQ(share.use_count(), 1);
    {
      Task<Share> task = make(way);
      const Task<Share> never_awaited = std::move(task);
      EXPECT_EQ(share.use_count(), 2);
    }
    EXPECT_EQ(share.use_count(), 1);
  }
}

Task<> note_frame(std::set<const void*>& frames, bool waits) {
  frames.insert(&waits);
  if (waits) co_await Yield();
}

TEST(TaskTest, FramesThatRanOnAnotherLoopAreUsedAgain) {
  Loop loop;
  const LoopThread other;
  std::set<const void*> frames;
  for (int round = 0; round < 200; ++round) {
    block_on(run_on(other.loop(), note_frame(frames, round % 2 == 0)));
  }
  EXPECT_LT(frames.size(), 10);
}

Task<> take_units(Semaphore& semaphore, size_t units, std::vector<size_t>& served) {
  co_await semaphore.acquire(units);
  served.push_back(units);
}

TEST(SemaphoreTest, ServesInOrderAndNeverInsideRelease) {
  Loop loop;
  Semaphore semaphore(2);
  std::vector<size_t> served;
  TaskGroup group;
  for (const size_t units : {3U, 1U, 2U}) group.spawn(take_units(semaphore, units, served));
  EXPECT_FALSE(semaphore.try_acquire());
  semaphore.release(2);
  EXPECT_THAT(served, testing::IsEmpty());
  loop.run_until(true);
  EXPECT_THAT(served, testing::ElementsAre(3, 1));
  EXPECT_EQ(group.size(), 1);
  semaphore.release(2);
  block_on(group.join());
  EXPECT_THAT(served, testing::ElementsAre(3, 1, 2));
  EXPECT_FALSE(semaphore.try_acquire());
}

struct Rally {
  static constexpr int kStrokes = 2000;
  std::mutex mutex;
  SharedCondition changed;
  int strokes = 0;
  int resumed_elsewhere = 0;
};

Task<> play(Rally& rally, int side) {
  const Loop* home = &Loop::current();
  std::unique_lock lock(rally.mutex);
  while (rally.strokes < Rally::kStrokes) {
    if (rally.strokes % 2 == side) {
      ++rally.strokes;
      rally.changed.notify_all();
    } else {
      co_await rally.changed.wait(lock);  // NOLINT(cppcoreguidelines-no-suspend-with-lock)
      if (&Loop::current() != home) ++rally.resumed_elsewhere;
    }
  }
}

TEST(SharedConditionTest, WakesEachWaiterOnItsOwnLoop) {
  Rally rally;
  const auto player = [&rally](int side) {
    Loop loop;
    block_on(play(rally, side));
  };
  std::jthread other(player, 1);
  player(0);
  other.join();
  EXPECT_EQ(rally.strokes, Rally::kStrokes);
  EXPECT_EQ(rally.resumed_elsewhere, 0);
}

Task<> meet_on_a_worker(std::latch& meeting, std::vector<std::thread::id>& workers) {
  const std::thread::id home = std::this_thread::get_id();
  const std::thread::id worker = co_await offload([&] {
    meeting.arrive_and_wait();
    return std::this_thread::get_id();
  });
  EXPECT_EQ(std::this_thread::get_id(), home);
  workers.push_back(worker);
}

TEST(OffloadTest, BlockingCallsRunSideBySideOffTheLoop) {
  Loop loop;
  std::latch meeting(4);
  std::vector<std::thread::id> workers;
  TaskGroup group;
  for (int index = 0; index < 4; ++index) group.spawn(meet_on_a_worker(meeting, workers));
  block_on(group.join());
  EXPECT_THAT(workers, testing::SizeIs(4));
  EXPECT_THAT(workers, testing::Each(testing::Ne(std::this_thread::get_id())));
}

}  // namespace
}  // namespace casement
