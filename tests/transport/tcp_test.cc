#include "transport/tcp.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

namespace casement::transport {
namespace {

TEST(TcpStreamTest, ASocketThatNeverRunsEmptyLeavesTurnsToOthers) {
  Loop loop;
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()), 0);
  const Fd peer(ends[0]);
  TcpStream stream{Fd(ends[1])};
  std::vector<std::byte> block(32 * kKiB);
  TaskGroup reads;
  for (int round = 0; round < 100 && reads.size() == 0; ++round) {
    ASSERT_EQ(write(peer.get(), block.data(), block.size()), block.size());
    reads.spawn([](TcpStream& from, Bytes into) -> Task<> {
      const Result<> result = co_await from.read(into);
      EXPECT_TRUE(result);
    }(stream, block));
  }
  EXPECT_EQ(reads.size(), 1);
  block_on(reads.join());
}

}  // namespace
}  // namespace casement::transport
