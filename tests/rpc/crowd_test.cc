#include "tests/rpc/rig.h"

namespace casement::rpc {
namespace {

using Crowd = Rig;

Task<> echo_many_times(Client& client, size_t times) {
  for (size_t size = 0; size < times; ++size) {
    const Result<> echoed = co_await echo(client, kEchoOnce, size);
    EXPECT_OK(echoed);
  }
}

// These calls take no other lock, which would order them and hide a race from ThreadSanitizer.
TEST_F(Crowd, LoopsShareTheReplyCache) {
  constexpr size_t kClients = 6;
  constexpr size_t kTasks = 16;
  constexpr size_t kTimes = 12;
  threads = 3;
  start();
  for (size_t count = 0; count < kClients; ++count) connect(over_tcp());
  TaskGroup callers;
  for (size_t task = 0; task < kTasks; ++task) {
    for (const auto& client : clients) callers.spawn(echo_many_times(*client, kTimes));
  }
  block_on(callers.join());
  EXPECT_EQ(program.runs, kClients * kTasks * kTimes);
}

}  // namespace
}  // namespace casement::rpc
