#include <cstring>

#include "tests/library/rig.h"

// Clients of every version and transport, on several of the server's loops at once. What they share
// there is what ThreadSanitizer is to see.
namespace casement::nfs {
namespace {

constexpr uint64_t kCrowdRounds = 12;

class Crowd : public Rig {
 protected:
  Crowd() {
    loops = 3;
    start();
  }

  // Returns how many clients there were.
  size_t each_client(const std::function<void(Client&, const std::string& name)>& work) {
    std::vector<std::future<void>> threads;
    for (const std::string version : {"3", "4.1", "4.2"}) {
      const std::string options = "nconnect=2&vers=" + version;
      for (const std::string& url : {tcp(options), rdma(options)}) {
        threads.push_back(std::async(std::launch::async, [&work, url, number = threads.size()] {
          Client client = must(Client::connect(url));
          work(client, std::to_string(number));
        }));
      }
    }
    for (std::future<void>& thread : threads) thread.get();
    return threads.size();
  }
};

TEST_F(Crowd, ALockKeepsACounterExact) {
  const size_t clients = each_client([](Client& client, const std::string& /*name*/) {
    for (uint64_t round = 0; round < kCrowdRounds; ++round) {
      const File file = open_or_create(client, "counter");
      must(client.wait_for_lock(file, {LockType::kWrite}, {.timeout = kForever}));
      uint64_t count = 0;
      const auto bytes = std::as_writable_bytes(std::span(&count, 1));
      must(client.read(file, bytes, 0));
      ++count;
      must(client.write(file, bytes, 0));
      must(client.close(file));
    }
  });
  const Data stored = stored_in(folder / "counter");
  uint64_t count = 0;
  ASSERT_EQ(stored.size(), sizeof count);
  std::memcpy(&count, stored.data(), sizeof count);
  EXPECT_EQ(count, clients * kCrowdRounds);
}

// None of these calls would succeed a second time, so each that is resent needs its first reply.
TEST_F(Crowd, ChangesToOneFolderRunOnceThoughConnectionsBreak) {
  std::atomic<int> connected = 0;
  const size_t clients = each_client([&](Client& client, const std::string& name) {
    const Handle top = top_of(client);
    ++connected;
    wait_until([&connected] { return connected == 6; });  // connecting is not tried twice
    for (uint64_t round = 0; round < kCrowdRounds; ++round) {
      if (round % 4 == 0) on(Verb::kMakeDirectory).lose_reply = true;
      const Handle own = must(client.make_directory(top, name, 0755)).handle;
      const File file = must(client.create(own, "new", O_WRONLY | O_EXCL, 0644)).file;
      must(client.write(file, pattern(5000), 0));
      must(client.rename(own, "new", top, "newest"));
      (void)client.close(file).wait();  // another client may have replaced it
      must(client.list(top));
      must(client.remove_directory(top, name));
    }
  });
  EXPECT_GT(fabric.counters().connections, clients);
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(folder)), 1);
  EXPECT_TRUE(stored_in(folder / "newest") == pattern(5000));
}

}  // namespace
}  // namespace casement::nfs
