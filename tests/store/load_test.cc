#include <fcntl.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "tests/store/fixture.h"

namespace casement::store::test {
namespace {

using Load = TreeFixture;
FOR_EACH_SERVER(Load);

// Takes every free descriptor, as a crowd of connections would.
class Shortage : Pinned {
 public:
  Shortage() {
    getrlimit(RLIMIT_NOFILE, &former_);
    const rlimit low{128, former_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
    take_all();
  }
  ~Shortage() { setrlimit(RLIMIT_NOFILE, &former_); }

  void take_all() {
    while (Fd fd{open("/", O_PATH)}) taken.push_back(std::move(fd));
  }

  std::vector<Fd> taken;

 private:
  rlimit former_{};
};

// The life of one file, from creation to removal.
Task<Result<>> life_of(Tree& tree, Credentials who, std::string name) {
  const NewFile plain;
  const auto directory = co_await tree.make_directory(who, tree.root(), name, plain.attributes);
  CO_TRY(directory);
  const auto file = co_await tree.create(who, directory->object.handle, name, plain);
  CO_TRY(file);
  const Handle handle = file->object.handle;
  CO_TRY(co_await tree.write(who, handle, 0, bytes_of(name), Stability::kUnstable));
  const std::string moved = name + ".moved";
  CO_TRY(co_await tree.rename(who, directory->object.handle, name, tree.root(), moved));
  CO_TRY(co_await tree.commit(who, handle));
  std::array<std::byte, 32> buffer{};
  const auto read = co_await tree.read(who, handle, 0, buffer);
  CO_TRY(read);
  EXPECT_TRUE(std::ranges::equal(std::span(buffer).first(read->count), bytes_of(name)));
  EXPECT_EQ(read->attributes.uid, who.uid);
  CO_TRY(co_await tree.remove(who, tree.root(), moved));
  CO_TRY(co_await tree.remove_directory(who, tree.root(), name));
  co_return Result<>();
}

void live_side_by_side(Tree& tree, const Credentials& who, const std::string& prefix) {
  std::array<int, 24> errors{};
  TaskGroup group;
  for (size_t i = 0; i < errors.size(); ++i) {
    group.spawn(keep_error(life_of(tree, who, prefix + std::to_string(i)), errors.at(i)));
  }
  block_on(group.join());
  EXPECT_THAT(errors, testing::Each(0));
}

TEST_P(Load, SeveralLoopsShareASmallCache) {
  cached_descriptors = 12;
  restart();
  std::jthread other([&] {
    const Loop own_loop;
    live_side_by_side(*tree, kBob, "b");
  });
  live_side_by_side(*tree, kAlice, "a");
  other.join();
  EXPECT_TRUE(fs::is_empty(exported));
}

TEST_P(Load, WorkGoesOnWhenOthersTakeEveryDescriptor) {
  const Shortage shortage;
  live_side_by_side(*tree, kAlice, "a");
}

TEST_P(Load, WithNoDescriptorAtAllARequestWaits) {
  put(exported / "f", "");
  at("f");
  block_on(sleep_for({}));
  Shortage shortage;
  while (files->make_room()) shortage.take_all();
  int error = -1;
  TaskGroup group;
  group.spawn(keep_error(tree->lookup(self, root, "f"), error));
  block_on(sleep_for(std::chrono::milliseconds(30)));
  EXPECT_EQ(error, -1);
  shortage.taken.clear();
  block_on(group.join());
  EXPECT_EQ(error, 0);
}

TEST_P(Load, TheCacheIsBounded) {
  cached_descriptors = 30;
  restart();
  const auto count = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const auto before = count();
  for (int i = 0; i < 100; ++i) {
    put(exported / std::to_string(i), "x");
    EXPECT_EQ(read(at(std::to_string(i))), "x");
  }
  EXPECT_LE(count() - before, 30);
  EXPECT_TRUE(files->cache().shed());
}

// Returns the allocations of a second round.
Task<size_t> warm_allocations(Tree& tree, const Handle& file) {
  std::array<std::byte, 4096> buffer{};
  size_t before = 0;
  for (int round = 0; round < 2; ++round) {
    before = allocations_of_this_thread();
    const auto written = co_await tree.write(kBob, file, 0, buffer, Stability::kUnstable);
    const auto read = co_await tree.read(kBob, file, 0, buffer);
    const auto attributes = co_await tree.attributes(tree.root());
    const auto access = co_await tree.access(kBob, file, kMayRead);
    EXPECT_TRUE(written && read && attributes && access);
  }
  co_return allocations_of_this_thread() - before;
}

TEST_P(Load, ReadsShareALookAtTheirFileOnlyWithinABatch) {
  const Handle file = make_file(kAlice, "f", 0644);
  const Handle closed = make_file(kAlice, "closed", 0600);
  ASSERT_EQ(read_error(kAlice, closed), 0);
  ASSERT_EQ(read_error(kBob, file), 0);
  const auto read_at_once = [&](const Credentials& who, const Handle& handle, int& error,
                                TaskGroup& group) {
    group.spawn(keep_error(tree->read(who, handle, 0, {}), error));
  };
  std::array<int, 5> errors{-1, -1, -1, -1, -1};
  TaskGroup group;
  Loop::current().begin_batch();
  read_at_once(kBob, file, errors[0], group);
  fs::permissions(exported / "f", fs::perms::owner_read);
  read_at_once(kBob, file, errors[1], group);
  Loop::current().begin_batch();
  read_at_once(kBob, file, errors[2], group);
  read_at_once(kAlice, closed, errors[3], group);
  read_at_once(kBob, closed, errors[4], group);
  block_on(group.join());
  EXPECT_THAT(errors, testing::ElementsAre(0, 0, EACCES, 0, EACCES));
}

TEST_P(Load, WarmRequestsAllocateNothingAndReadsStayOnTheLoop) {
  const size_t at_start = allocations_of_this_thread();
  use_ring();
  const Handle file = make_file(kAlice, "f", 0666);
  EXPECT_EQ(block_on(warm_allocations(*tree, file)), 0U);
  EXPECT_GT(allocations_of_this_thread(), at_start) << "the counter must see the set-up";

  std::array<std::byte, 4096> buffer{};
  const Fd probe(open((exported / "f").c_str(), O_RDONLY));
  const iovec part{buffer.data(), buffer.size()};
  if (preadv2(probe.get(), &part, 1, 0, RWF_NOWAIT) < 0) {
    GTEST_SKIP() << "the temporary folder's file system cannot read without waiting";
  }
  EXPECT_EQ(read_error(kBob, file), 0);
  int error = -1;
  TaskGroup group;
  group.spawn(keep_error(tree->read(kBob, file, 0, buffer), error));
  EXPECT_EQ(error, 0) << "the read has ended before the loop runs";
  block_on(group.join());
}

}  // namespace
}  // namespace casement::store::test
