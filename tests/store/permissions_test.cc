#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include "tests/store/fixture.h"

namespace casement::store::test {
namespace {

using Permissions = TreeFixture;
FOR_EACH_SERVER(Permissions);

constexpr std::array<uint32_t, 2> kAlicesGroup{7, kAlice.gid};
constexpr Credentials kBobWithAlice{kBob.uid, kBob.gid, kAlicesGroup};

TEST_P(Permissions, EachRequestIsJudgedAloneOnACachedDescriptor) {
  const Handle file = make_file(kAlice, "f", 0640);
  EXPECT_EQ(write(kAlice, file), 0);
  EXPECT_EQ(read_error(kBob, file), EACCES);
  EXPECT_EQ(read_error(kBobWithAlice, file), 0);
  EXPECT_EQ(write(kBobWithAlice, file), EACCES);
  EXPECT_EQ(set(kBobWithAlice, file, {.size = 0}), EACCES);
  EXPECT_EQ(must(tree->access(kBobWithAlice, file, 0x3f)).granted, kMayRead);
  EXPECT_EQ(must(tree->access(kRoot, file, 0x3f)).granted, kMayRead | kMayModify | kMayExtend);
  fs::permissions(exported / "f", fs::perms(0601));
  EXPECT_EQ(read_error(kBobWithAlice, file), EACCES);
  EXPECT_EQ(read_error(kBob, file), 0) << "execute permits reading";
}

TEST_P(Permissions, ACreatorOwnsTheFileWhateverItsMode) {
  const Handle file = make_file(kAlice, "f", 0);
  EXPECT_EQ(status_of(exported / "f").st_uid, privileged() ? kAlice.uid : self.uid);
  restart();
  EXPECT_EQ(write(kAlice, file), 0);
  EXPECT_EQ(read_error(kAlice, file), 0);
  const Attributes attributes = must(tree->attributes(file));
  EXPECT_EQ(std::tuple(attributes.uid, attributes.gid, attributes.mode),
            std::tuple(kAlice.uid, kAlice.gid, 0U));
  EXPECT_EQ(set(kBob, file, {.mode = 0666}), EPERM);
  EXPECT_EQ(set(kAlice, file, {.mode = 0666}), 0);
}

TEST_P(Permissions, NewObjectsHaveTheModeAsked) {
  make_file(kAlice, "file", 0666);
  make_directory(kAlice, "directory", 01777);
  must(tree->make_special(kAlice, root, "fifo", {.attributes = {.mode = 0662}}));
  EXPECT_EQ(status_of(exported / "file").st_mode, S_IFREG | 0666U);
  EXPECT_EQ(status_of(exported / "directory").st_mode, S_IFDIR | 01777U);
  EXPECT_EQ(status_of(exported / "fifo").st_mode, S_IFIFO | 0662U);
}

TEST_P(Permissions, DirectoriesGuardTheirNames) {
  const Handle directory = make_directory(kAlice, "d", 0754);
  const Handle file = must(tree->create(kAlice, directory, "f", {})).object.handle;
  EXPECT_EQ(error_of(tree->lookup(kBob, directory, "f")), EACCES);
  must(tree->list(kBob, directory, {.with_objects = true}, [](const Entry& entry) {
    EXPECT_FALSE(entry.object);
    return true;
  }));
  const Credentials& member = kBobWithAlice;
  EXPECT_EQ(error_of(tree->lookup(member, directory, "f")), 0);
  EXPECT_EQ(error_of(tree->create(member, directory, "g", {})), EACCES);
  EXPECT_EQ(error_of(tree->create(member, directory, "f", {.attributes = {.size = 0}})), EACCES);
  EXPECT_EQ(error_of(tree->remove(member, directory, "f")), EACCES);
  EXPECT_EQ(error_of(tree->rename(member, directory, "f", root, "f")), EACCES);
  EXPECT_EQ(error_of(tree->link(member, file, directory, "g")), EACCES);
  EXPECT_EQ(error_of(tree->rename(member, root, "d", make_directory(kBob, "e", 0777), "d")),
            EACCES);
  EXPECT_EQ(set(kAlice, directory, {.mode = 0770}), 0);
  EXPECT_EQ(error_of(tree->list(kBob, directory, {}, [](const Entry&) { return true; })), EACCES);
  EXPECT_EQ(error_of(tree->create(member, directory, "g", {})), 0);
}

TEST_P(Permissions, StickyDirectories) {
  fs::permissions(exported, fs::perms(01777));
  make_file(kAlice, "hers", 0666);
  make_file(kBob, "his");
  EXPECT_EQ(error_of(tree->remove(kBob, root, "hers")), EPERM);
  EXPECT_EQ(error_of(tree->rename(kBob, root, "hers", root, "x")), EPERM);
  EXPECT_EQ(error_of(tree->rename(kBob, root, "his", root, "hers")), EPERM);
  EXPECT_EQ(error_of(tree->remove(kAlice, root, "hers")), 0);
}

TEST_P(Permissions, SetgidDirectories) {
  const Handle directory = make_directory(kAlice, "d", 02777);
  const Attributes inner =
      must(tree->make_directory(kBob, directory, "d", {.mode = 0777})).object.attributes;
  EXPECT_EQ(inner.gid, kAlice.gid);
  EXPECT_EQ(inner.mode, 02777U);
  const Attributes file =
      must(tree->create(kBob, directory, "f", {.attributes = {.mode = 02755}})).object.attributes;
  EXPECT_EQ(file.gid, kAlice.gid);
  EXPECT_EQ(file.mode, 0755U);
}

TEST_P(Permissions, OwnersAndTimes) {
  const Handle file = make_file(kBob, "f", 0666);
  const NewTime now{NewTime::Kind::kNow};
  EXPECT_EQ(set(kBob, file, {.uid = kAlice.uid}), EPERM);
  EXPECT_EQ(set(kBob, file, {.gid = kAlice.gid}), EPERM);
  EXPECT_EQ(set(kBobWithAlice, file, {.gid = kAlice.gid}), 0);
  EXPECT_EQ(set(kAlice, file, {.modified = {NewTime::Kind::kGiven, {1, 0}}}), EPERM);
  EXPECT_EQ(set(kAlice, file, {.size = 1, .modified = now}), 0);
  EXPECT_EQ(set(kBob, file, {.mode = 0644}), 0);
  EXPECT_EQ(set(kAlice, file, {.accessed = now, .modified = now}), EACCES);
  EXPECT_EQ(set(kRoot, file, {.uid = UINT32_MAX}), EINVAL);
  EXPECT_EQ(set(kRoot, file, {.uid = kAlice.uid}), 0);
  EXPECT_EQ(write(kBob, file), EACCES);
  EXPECT_EQ(write(kAlice, file), 0);
}

TEST_P(Permissions, WritingClearsSetIdBits) {
  const Credentials owner = privileged() ? kAlice : self;
  const Handle file = make_file(owner, "f", 06777);
  EXPECT_EQ(must(tree->attributes(file)).mode, 06777U);
  EXPECT_EQ(write(kBob, file), 0);
  EXPECT_EQ(must(tree->attributes(file)).mode, 0777U);
  EXPECT_EQ(set(owner, file, {.mode = 06777}), 0);
  EXPECT_EQ(set(kBob, file, {.size = 1}), 0);
  EXPECT_EQ(must(tree->attributes(file)).mode, 0777U);
}

TEST_P(Permissions, NobodyBorrowsTheServersIdentity) {
  const Handle file = make_file(kAlice, "f", 06755);
  const auto lends_identity = [&] {
    const struct stat status = status_of(exported / "f");
    return status.st_uid == self.uid && (status.st_mode & (S_ISUID | S_ISGID)) != 0;
  };
  EXPECT_FALSE(lends_identity());
  EXPECT_EQ(set(kAlice, file, {.mode = 06755}), 0);
  EXPECT_FALSE(lends_identity());
  EXPECT_EQ(error_of(tree->make_special(kAlice, root, "null", {FileType::kCharacterDevice, 1, 3})),
            EPERM);
  if (privileged()) {
    EXPECT_EQ(error_of(tree->create({UINT32_MAX, 1}, root, "g", {})), EACCES);
  }
}

TEST_P(Permissions, AccessControlLists) {
  const Handle file = make_file(self, "f", 0604);
  struct {
    posix_acl_xattr_header header{POSIX_ACL_XATTR_VERSION};
    std::array<posix_acl_xattr_entry, 6> entries{{{ACL_USER_OBJ, 6, 0},
                                                  {ACL_USER, 6, kAlice.uid},
                                                  {ACL_GROUP_OBJ, 0, 0},
                                                  {ACL_GROUP, 0, kBob.gid},
                                                  {ACL_MASK, 6, 0},
                                                  {ACL_OTHER, 4, 0}}};
  } acl;
  if (setxattr((exported / "f").c_str(), "system.posix_acl_access", &acl, sizeof acl, 0) < 0) {
    GTEST_SKIP() << "the temporary folder's file system has no ACLs";
  }
  // Within one tick of the kernel's clock, a new ACL may take a millisecond to be seen.
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  EXPECT_EQ(write(kAlice, file), 0);
  EXPECT_EQ(read_error(kBob, file), EACCES);
  EXPECT_EQ(write({5, self.gid}, file), EACCES);
  EXPECT_EQ(read_error({5, 5}, file), 0);
  fs::permissions(exported / "f", fs::perms(0644));
  EXPECT_EQ(write(kAlice, file), EACCES);
}

TEST_P(Permissions, AWriterTruncatesAFileThatTheServerDoesNotOwn) {
  if (!run_as_root) GTEST_SKIP() << "making another user's file needs root";
  put(exported / "f", "content");
  fs::permissions(exported / "f", fs::perms(0666));
  become(0);
  ASSERT_EQ(chown((exported / "f").c_str(), kBob.uid, kBob.gid), 0);
  const std::array<timespec, 2> long_ago{};
  ASSERT_EQ(utimensat(AT_FDCWD, (exported / "f").c_str(), long_ago.data(), 0), 0);
  become(self.uid);
  // What Linux sends for O_TRUNC.
  EXPECT_EQ(set(kAlice, at("f"), {.size = 0, .modified = {NewTime::Kind::kNow}}), 0);
  EXPECT_EQ(content_of(exported / "f"), "");
  EXPECT_NE(status_of(exported / "f").st_mtime, 0);
}

TEST_P(Permissions, ACreationLeavesAloneWhatIsRenamedOverIt) {
  const NewSpecial pipe{.attributes = {.mode = 0666}};
  for (int round = 0; round < 200; ++round) {
    const std::string name = std::to_string(round);
    make_file(kAlice, "mine", 0600);
    std::array<int, 2> errors{};
    TaskGroup group;
    group.spawn(keep_error(tree->make_special(kBob, root, name, pipe), errors[0]));
    group.spawn(keep_error(tree->rename(kAlice, root, "mine", root, name), errors[1]));
    block_on(group.join());
    ASSERT_THAT(errors, testing::ElementsAre(testing::AnyOf(0, EEXIST), 0));
    const Attributes file = must(tree->attributes(at(name)));
    ASSERT_EQ(file.uid, kAlice.uid);
    ASSERT_EQ(file.mode, 0600U);
  }
}

TEST_P(Permissions, ReadOnlyRefusesEveryChange) {
  const Handle file = make_file(self, "f");
  options.read_only = true;
  restart();
  const std::array errors{write(kRoot, file),
                          set(kRoot, file, {.mode = 0}),
                          error_of(tree->create(kRoot, root, "g", {})),
                          error_of(tree->make_directory(kRoot, root, "g", {})),
                          error_of(tree->make_symlink(kRoot, root, "g", "f", {})),
                          error_of(tree->make_special(kRoot, root, "g", {})),
                          error_of(tree->link(kRoot, file, root, "g")),
                          error_of(tree->rename(kRoot, root, "f", root, "g")),
                          error_of(tree->remove(kRoot, root, "f")),
                          error_of(tree->remove_directory(kRoot, root, "f"))};
  EXPECT_THAT(errors, testing::Each(EROFS));
  EXPECT_EQ(must(tree->access(kRoot, root, 0x3f)).granted, kMayRead | kMayLookup);
}

}  // namespace
}  // namespace casement::store::test
