#include <semaphore>
#include <set>

#include "store/volume.h"
#include "tests/store/fixture.h"

namespace casement::store::test {
namespace {

using testing::IsSupersetOf;

class Durability : public TreeFixture {
 protected:
  // The names of what the operation syncs.
  template <class T>
  std::set<std::string> synced_by(Task<Result<T>> operation) {
    std::set<std::string> names;
    seams().on_sync = [&](int fd) {
      names.insert(fs::read_symlink("/proc/self/fd/" + std::to_string(fd)).filename());
      return 0;
    };
    EXPECT_EQ(error_of(std::move(operation)), 0);
    seams().on_sync = nullptr;
    return names;
  }

  static void fail_syncs(int error) {
    seams().on_sync = [error](int) { return error; };
  }
};
FOR_EACH_SERVER(Durability);

TEST_P(Durability, ChangesAreSyncedBeforeTheyReturn) {
  EXPECT_THAT(synced_by(tree->make_directory(self, root, "d", {})), IsSupersetOf({"export", "d"}));
  const Handle d = at("d");
  EXPECT_THAT(synced_by(tree->create(self, d, "f", {})), IsSupersetOf({"d", "f"}));
  const Handle f = at("d/f");
  EXPECT_THAT(synced_by(tree->set_attributes(self, f, {.mode = 0644})), IsSupersetOf({"f"}));
  EXPECT_THAT(synced_by(tree->write(self, f, 0, bytes_of("x"), Stability::kData)),
              IsSupersetOf({"f"}));
  EXPECT_THAT(synced_by(tree->commit(self, f)), IsSupersetOf({"f"}));
  EXPECT_THAT(synced_by(tree->make_symlink(self, d, "s", "f", {})), IsSupersetOf({"d"}));
  EXPECT_THAT(synced_by(tree->link(self, f, d, "g")), IsSupersetOf({"d"}));
  EXPECT_THAT(synced_by(tree->rename(self, d, "g", root, "g")), IsSupersetOf({"d", "export"}));
  EXPECT_THAT(synced_by(tree->remove(self, d, "f")), IsSupersetOf({"d"}));
}

TEST_P(Durability, ACreationThatCannotBeSyncedIsUndone) {
  fail_syncs(EIO);
  EXPECT_EQ(error_of(tree->create(self, root, "f", {})), EIO);
  EXPECT_EQ(error_of(tree->make_directory(self, root, "d", {})), EIO);
  EXPECT_TRUE(fs::is_empty(exported));
}

TEST_P(Durability, ACommitFailsUntilTheDataIsSentAgain) {
  const Handle file = make_file(self, "f");
  const uint64_t verifier = must(tree->write(self, file, 0, bytes_of("x"), {})).verifier;
  fail_syncs(ENOSPC);
  EXPECT_EQ(error_of(tree->commit(self, file)), ENOSPC);
  fail_syncs(0);
  EXPECT_EQ(error_of(tree->commit(self, file)), ENOSPC);
  const uint64_t second = must(tree->write(self, file, 0, bytes_of("x"), {})).verifier;
  EXPECT_NE(second, verifier);
  EXPECT_EQ(must(tree->commit(self, file)).verifier, second);
}

TEST_P(Durability, AnErrorAtEvictionIsKept) {
  cached_descriptors = 6;
  restart();
  const Handle file = make_file(self, "victim");
  fail_syncs(EIO);
  const uint64_t verifier = must(tree->write(self, file, 0, bytes_of("x"), {})).verifier;
  for (const char* name : {"a", "b", "c", "d"}) {
    put(exported / name, "");
    at(name);
  }
  ASSERT_FALSE(holds_open("/victim"));
  fail_syncs(0);
  EXPECT_NE(files->write_verifier(), verifier);
  EXPECT_EQ(error_of(tree->commit(self, file)), EIO);
}

TEST_P(Durability, AnErrorThatAnEarlierSyncTookFailsAStableWrite) {
  const Handle file = make_file(self, "f");
  std::binary_semaphore entered(0);
  std::atomic<int> syncs = 0;
  seams().on_sync = [&](int) {
    if (++syncs > 1) return 0;
    entered.release();
    while (content_of(exported / "f") != "x") std::this_thread::yield();
    return EIO;
  };
  std::array<int, 2> errors{};
  TaskGroup group;
  group.spawn(keep_error(tree->commit(self, file), errors[0]));
  entered.acquire();
  group.spawn(keep_error(tree->write(self, file, 0, bytes_of("x"), Stability::kData), errors[1]));
  block_on(group.join());
  EXPECT_THAT(errors, testing::Each(EIO));
}

TEST_P(Durability, AVolumeHearsOfALossThatACommitMet) {
  put(exported / "disk", "1234");
  const auto volume = must(Volume::open(*files, exported / "disk"));
  must(volume->write(0, bytes_of("x")));
  fail_syncs(EIO);
  EXPECT_EQ(error_of(tree->commit(self, at("disk"))), EIO);
  fail_syncs(0);
  EXPECT_EQ(write(self, at("disk")), 0);
  EXPECT_EQ(error_of(volume->flush()), EIO);
}

}  // namespace
}  // namespace casement::store::test
