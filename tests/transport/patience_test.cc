#include "transport/patience.h"

#include <gtest/gtest.h>

namespace casement::transport {
namespace {

TEST(Patience, BridgesABusyPeersPausesAndGivesUpOnASlowOne) {
  using std::chrono::microseconds;
  Patience patience;
  Clock::time_point now = Clock::time_point() + std::chrono::hours(1);
  const auto request_after = [&](Clock::duration pause) {
    patience.note_activity(now += pause);
    patience.note_activity(now += microseconds(5));  // the reply's completion
  };
  request_after({});
  EXPECT_FALSE(patience.exhausted(now + microseconds(49)));
  EXPECT_TRUE(patience.exhausted(now + microseconds(50)));

  request_after(microseconds(300));
  EXPECT_FALSE(patience.exhausted(now + microseconds(599)));
  EXPECT_TRUE(patience.exhausted(now + microseconds(600)));
  EXPECT_FALSE(patience.exhausted(now + microseconds(49), true));
  EXPECT_TRUE(patience.exhausted(now + microseconds(50), true));
  request_after(Patience::kMost);
  EXPECT_TRUE(patience.exhausted(now + Patience::kMost));

  for (int request = 0; request < 6; ++request) request_after(2 * Patience::kMost);
  EXPECT_TRUE(patience.exhausted(now + Patience::kLeast));
}

}  // namespace
}  // namespace casement::transport
