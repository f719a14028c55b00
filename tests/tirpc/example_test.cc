#include <gmock/gmock.h>

#include <future>

#include "casement/tirpc.h"
#include "tests/fabric/fabric.h"

extern "C" int sort_client_main(int argc, char** argv);
extern "C" int sort_server_main(int argc, char** argv);

namespace casement::tirpc {
namespace {

int run_main(int (*function)(int, char**), std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  return function(static_cast<int>(arguments.size()), arguments.data());
}

int sort_client(const std::string& strategy, const std::string& count) {
  return run_main(sort_client_main, {"sort-client", "127.0.0.1", "7000", strategy, count});
}

TEST(Example, SortsWithEachStrategyInlineAndInChunks) {
  fabric::Fabric fabric;
  fabric.add_device("hca0", fabric::mlx5(), {"127.0.0.1"});
  auto server = std::async(std::launch::async, [] {
    return run_main(sort_server_main, {"sort-server", "127.0.0.1", "7000"});
  });
  while (sort_client("auto", "0") != 0) {
    ASSERT_EQ(server.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  }
  for (const std::string strategy : {"mw", "mw1", "frmr", "global"}) {
    SCOPED_TRACE(strategy);
    const fabric::Counters before = fabric.counters();
    EXPECT_EQ(sort_client(strategy, "10"), 0);
    EXPECT_EQ(fabric.counters().rdma_writes, before.rdma_writes);
    for (const char* count : {"1025", "262144"}) EXPECT_EQ(sort_client(strategy, count), 0);
    const fabric::Counters after = fabric.counters();
    EXPECT_EQ(after.rdma_reads - before.rdma_reads, 2);
    EXPECT_EQ(after.rdma_writes - before.rdma_writes, 2);
    EXPECT_EQ(after.binds > before.binds, strategy.starts_with("mw"));
    EXPECT_EQ(after.key_mappings > before.key_mappings, strategy == "frmr");
  }
  EXPECT_EQ(sort_client("auto", "stop"), 0);
  EXPECT_EQ(server.get(), 0);
}

}  // namespace
}  // namespace casement::tirpc
