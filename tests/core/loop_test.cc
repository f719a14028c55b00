#include "core/loop.h"

#include <gmock/gmock.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "core/loop_thread.h"
#include "core/sync.h"

namespace casement {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

TEST(LoopTest, RunsDeferredJobsAfterScheduledOnesAndEachOnce) {
  Loop loop;
  std::string order;
  Job deferred([&] { order += 'd'; });
  Job second([&] { order += '2'; });
  Job first([&] {
    order += '1';
    loop.schedule(second);
  });
  loop.defer(deferred);
  loop.schedule(first);
  loop.schedule(first);
  {
    Job destroyed([&] { order += 'x'; });
    loop.schedule(destroyed);
  }
  loop.run_until(true);
  EXPECT_EQ(order, "12d");
}

TEST(LoopTest, TimersFireInOrderUnlessCancelledOrRestarted) {
  Loop loop;
  std::string order;
  bool done = false;
  Timer cancelled([&] { order += 'c'; });
  Timer restarted([&] { order += 'r'; });
  Timer early([&] {
    order += 'e';
    cancelled.cancel();
  });
  Timer late([&] { done = true; });
  restarted.start(0ms);
  restarted.start(1h);
  early.start(0ms);
  cancelled.start(0ms);
  const Clock::time_point start = Clock::now();
  late.start(5ms);
  loop.run_until(done);
  EXPECT_EQ(order, "e");
  EXPECT_GE(Clock::now() - start, 5ms);
  EXPECT_TRUE(restarted.running());
  EXPECT_FALSE(late.running());
}

TEST(LoopTest, PollingDoesNotStarveTimers) {
  Loop loop;
  bool done = false;
  int polls = 0;
  Job poller;
  poller.action = [&] {
    ++polls;
    loop.poll(poller);
  };
  loop.poll(poller);
  Timer timer([&] { done = true; });
  timer.start(1ms);
  loop.run_until(done);
  EXPECT_GE(polls, 2);
}

TEST(LoopTest, AWatchMayDestroyAnotherThatIsAlsoReady) {
  Loop loop;
  const std::array fds{Fd(eventfd(1, 0)), Fd(eventfd(1, 0))};
  std::array<std::optional<Watch>, 2> watches;
  std::vector<uint32_t> seen;
  bool done = false;
  for (size_t index = 0; index < 2; ++index) {
    watches[index].emplace(fds[index].get(), EPOLLIN, [&, index] {
      seen.push_back(watches[index]->events());
      watches[1 - index].reset();
      done = true;
    });
  }
  loop.run_until(done);
  EXPECT_THAT(seen, ElementsAre(EPOLLIN));
}

TEST(LoopTest, PostsFromAnotherThreadRunInOrderOnTheLoop) {
  const LoopThread thread;
  int next = 0;
  for (int index = 0; index < 1000; ++index) {
    thread.loop().post([&next, index] { next += next == index ? 1 : 0; });
  }
  const Loop* current = nullptr;
  thread.call([&] { current = &Loop::current(); });
  EXPECT_EQ(next, 1000);
  EXPECT_EQ(current, &thread.loop());
}

TEST(LoopEnd, DropsActionsThatNeverRan) {
  const auto held = std::make_shared<int>();
  Loop().post([held] { ++*held; });
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_EQ(*held, 0);
}

}  // namespace
}  // namespace casement
