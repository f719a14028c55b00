#include <fstream>
#include <set>

#include "tests/nfsd/served.h"

namespace casement::nfsd {
namespace {

using testing::UnorderedElementsAre;

struct Page {
  nfsstat3 status = NFS3_OK;
  std::vector<std::string> names;
  std::map<std::string, fileid3> file_ids;
  std::map<std::string, Fh> handles;
  cookie3 cookie = 0;
  bool eof = false;
  size_t bytes = 0;  // after the status
};

class Listing : public Served {
 protected:
  // READDIRPLUS if there is a `dircount`.
  Page list(const Fh& directory, cookie3 cookie, count3 count,
            std::optional<count3> dircount = {}) {
    const size_t room = std::min<size_t>(count, 64 * kKiB) + 512;  // no listing here is longer
    const READDIR3res head =
        dircount ? nfs(NFSPROC3_READDIRPLUS, xdr_READDIRPLUS3args,
                       {directory, cookie, 0, *dircount, count}, xdr_READDIRPLUS3res, room)
                 : nfs(NFSPROC3_READDIR, xdr_READDIR3args, {directory, cookie, 0, count},
                       xdr_READDIR3res, room);
    Page page{.status = head.status, .cookie = cookie};
    if (head.status == NFS3_OK) {
      EXPECT_EQ(present(head.READDIR3res_u.resok.dir_attributes).type, NF3DIR);
      page.bytes = kHeadBytes + unread_bytes();
      EXPECT_LE(page.bytes, count);
      while (next_flag()) read_entry(page, dircount.has_value());
      page.eof = next_flag();
    }
    EXPECT_EQ(unread_bytes(), 0);
    return page;
  }

  void touch(const std::string& name) const { std::ofstream(local(name)).flush(); }

  static constexpr count3 kHeadBytes = 96;

 private:
  void read_entry(Page& page, bool plus) {
    const entry3 entry = next(xdr_entry3);
    const std::string& name = page.names.emplace_back(rpc::text_of(entry.name));
    page.file_ids[name] = entry.fileid;
    page.cookie = entry.cookie;
    if (!plus) return;
    const post_op_attr attributes = next(xdr_post_op_attr);
    const post_op_fh3 handle = next(xdr_post_op_fh3);
    if (!handle.handle_follows) return;
    EXPECT_EQ(present(attributes).fileid, entry.fileid);
    page.handles[name] = Fh(handle.post_op_fh3_u.handle.data);
  }
};

INSTANTIATE_TEST_SUITE_P(Over, Listing, kProtocols, protocol_name);

TEST_P(Listing, GivesEachNameWithItsIdAndHandle) {
  const Fh file = put_file("file");
  const Fh folder = put_directory("folder");
  for (const std::optional<count3> dircount : {std::optional<count3>(), {UINT32_MAX}}) {
    Page page = list(root, 0, UINT32_MAX, dircount);
    EXPECT_THAT(page.names, UnorderedElementsAre(".", "..", "file", "folder"));
    EXPECT_TRUE(page.eof);
    EXPECT_EQ(page.file_ids["file"], status_of("file").st_ino);
    EXPECT_EQ(page.file_ids[".."], status_of("").st_ino) << "nothing outside the export shows";
    if (dircount) {
      EXPECT_EQ(page.handles["file"], file);
      EXPECT_EQ(page.handles["folder"], folder);
    }
    const Page after = list(root, page.cookie, 4096, dircount);
    EXPECT_TRUE(after.eof && after.names.empty());
  }
}

TEST_P(Listing, FillsItsLimitToTheByte) {
  for (int index = 0; index < 40; ++index) touch("name-" + std::to_string(index));
  for (const std::optional<count3> dircount : {std::optional<count3>(), {UINT32_MAX}}) {
    const Page whole = list(root, 0, 65536, dircount);
    ASSERT_EQ(whole.names.size(), 42);
    const auto needed = static_cast<count3>(whole.bytes);
    EXPECT_EQ(list(root, 0, needed, dircount).names, whole.names);
    const Page cut = list(root, 0, needed - 1, dircount);
    EXPECT_EQ(cut.names.size(), 41);
    EXPECT_FALSE(cut.eof);
    for (count3 count = 980; count < 1030; ++count) {
      EXPECT_EQ(list(root, 0, count, dircount).status, NFS3_OK) << count;
    }
    for (const count3 count : {0U, 1U, kHeadBytes, kHeadBytes + 8, kHeadBytes + 35}) {
      EXPECT_EQ(list(root, 0, count, dircount).status, NFS3ERR_TOOSMALL) << count;
    }
  }
}

TEST_P(Listing, DircountBoundsNamesButNeverStopsProgress) {
  for (int index = 0; index < 10; ++index) touch(std::to_string(index));
  constexpr count3 kShortEntryBytes = 28;
  EXPECT_EQ(list(root, 0, 65536, 3 * kShortEntryBytes).names.size(), 3);
  EXPECT_EQ(list(root, 0, 65536, 0).names.size(), 1);
}

TEST_P(Listing, Refusals) {
  const Fh file = put_file("file");
  const Fh closed = put_directory("closed", 0711);
  const Fh unsearchable = put_directory("unsearchable");
  touch("unsearchable/name");
  fs::permissions(local("unsearchable"), fs::perms{0744});
  credentials = kStranger;
  for (const std::optional<count3> dircount : {std::optional<count3>(), {4096}}) {
    EXPECT_EQ(list(file, 0, 4096, dircount).status, NFS3ERR_NOTDIR);
    EXPECT_EQ(list(closed, 0, 4096, dircount).status, NFS3ERR_ACCES);
    EXPECT_EQ(list(Fh(), 0, 4096, dircount).status, NFS3ERR_BADHANDLE);
    EXPECT_EQ(list(root, UINT64_MAX, 4096, dircount).status, NFS3ERR_BAD_COOKIE);
  }
  const Page page = list(unsearchable, 0, 4096, 4096);
  EXPECT_THAT(page.names, testing::Contains("name"));
  EXPECT_FALSE(page.handles.contains("name"));
}

TEST_P(Listing, LastingNamesAppearOnceWhileOthersComeAndGo) {
  constexpr int kNames = 1500;
  for (int index = 0; index < kNames; ++index) {
    touch("lasting-" + std::to_string(index));
    touch("passing-" + std::to_string(index));
  }
  std::multiset<std::string> seen;
  Page page;
  int changes = 0;
  for (int turn = 0; !page.eof; ++turn) {
    ASSERT_LT(turn, kNames);
    page = list(root, page.cookie, 4096, turn % 2 == 0 ? std::optional<count3>() : 4096);
    ASSERT_EQ(page.status, NFS3_OK);
    seen.insert(page.names.begin(), page.names.end());
    // The entry that the cookie came from is among those that go.
    for (const std::string& name : page.names) {
      if (name.starts_with("passing-")) fs::remove(local(name));
    }
    for (int step = 0; step < 10; ++step) touch("added-" + std::to_string(changes++));
    if (turn == 5) restart();
  }
  for (int index = 0; index < kNames; ++index) {
    EXPECT_EQ(seen.count("lasting-" + std::to_string(index)), 1) << index;
    EXPECT_EQ(seen.count("passing-" + std::to_string(index)), 1) << index;
  }
}

}  // namespace
}  // namespace casement::nfsd
