// The server as libnfs, a client that shares no code with it, sees it.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>
#include <sys/time.h>

#include <csignal>
#include <set>

#include "core/bytes.h"
#include "tests/host/server.h"

// libnfs relies on the system headers above. Its AUTH would clash with that of libtirpc in the
// linter, which reads this folder as one file.
#define AUTH LibnfsAuth
#include <nfsc/libnfs.h>
#undef AUTH

namespace casement::host {
namespace {

class Libnfs : public Serving {
 protected:
  void mount(const std::string& path = "/", uid_t uid = ordinary_uid()) {
    context_.reset(nfs_init_context());
    nfs = context_.get();
    const std::string url = fmt::format(
        "nfs://127.0.0.1/"
        "?nfsport={0}&mountport={0}&uid={1}&gid={2}&dircache=0&auto-traverse-mounts=0",
        server->port(), uid, ordinary_gid());
    const Owned<nfs_url, nfs_destroy_url> parsed(nfs_parse_url_dir(nfs, url.c_str()));
    if (!parsed || nfs_mount(nfs, parsed->server, path.c_str()) != 0) {
      throw std::runtime_error(nfs_get_error(nfs));
    }
  }

  // Returns 0, or a negative errno value.
  int put(const std::string& path, const std::string& data) {
    nfsfh* file = nullptr;
    int status = nfs_creat(nfs, path.c_str(), 0644, &file);
    if (status != 0) return status;
    status = nfs_pwrite(nfs, file, 0, data.size(), data.data());
    if (status == static_cast<int>(data.size())) status = nfs_fsync(nfs, file);
    nfs_close(nfs, file);
    return status;
  }

  std::string read_from(nfsfh* file, size_t most = 4 * kMiB) {
    std::string data(most, '\0');
    const int count = nfs_pread(nfs, file, 0, data.size(), data.data());
    EXPECT_GE(count, 0) << nfs_get_error(nfs);
    data.resize(std::max(count, 0));
    return data;
  }

  std::string get(const std::string& path, size_t most = 4 * kMiB) {
    nfsfh* file = nullptr;
    if (nfs_open(nfs, path.c_str(), O_RDONLY, &file) != 0) return nfs_get_error(nfs);
    std::string data = read_from(file, most);
    nfs_close(nfs, file);
    return data;
  }

  std::multiset<std::string> names_in(const char* path) {
    nfsdir* directory = nullptr;
    if (nfs_opendir(nfs, path, &directory) != 0) throw std::runtime_error(nfs_get_error(nfs));
    std::multiset<std::string> names;
    while (const nfsdirent* entry = nfs_readdir(nfs, directory)) names.insert(entry->name);
    nfs_closedir(nfs, directory);
    return names;
  }

  void expect_round_trips() {
    for (const size_t size : {1UL, 4097UL, kMiB, (3 * kMiB) + 5}) {
      const std::string data = seeded_bytes(size, 1);
      const std::string name = std::to_string(size);
      ASSERT_EQ(put("/" + name, data), 0) << nfs_get_error(nfs);
      EXPECT_TRUE(contents_of(exported / name) == data) << size;
      EXPECT_TRUE(get("/" + name) == data) << size;
    }
  }

  nfs_context* nfs = nullptr;

 private:
  Owned<nfs_context, nfs_destroy_context> context_;
};

TEST_F(Libnfs, MovesData) {
  start(launch());
  mount();
  EXPECT_EQ(nfs_get_readmax(nfs), kMiB);
  expect_round_trips();
}

TEST_F(Libnfs, MovesDataWhereIoUringIsRefused) {
  Launch confined = launch();
  confined.refuse_io_uring = true;
  start(confined);
  mount();
  expect_round_trips();
}

TEST_F(Libnfs, MovesDataWithDirectIo) {
  start(launch({"--direct"}));
  mount();
  expect_round_trips();
}

TEST_F(Libnfs, ChangesNamesAndAttributes) {
  start(launch());
  mount(exported);
  ASSERT_EQ(nfs_mkdir2(nfs, "/folder", 0750), 0);
  ASSERT_EQ(put("/file", "0123456789"), 0);
  ASSERT_EQ(nfs_rename(nfs, "/file", "/folder/moved"), 0);
  ASSERT_EQ(nfs_link(nfs, "/folder/moved", "/hard"), 0);
  ASSERT_EQ(nfs_symlink(nfs, "folder/moved", "/soft"), 0);
  ASSERT_EQ(nfs_truncate(nfs, "/hard", 4), 0);
  ASSERT_EQ(nfs_chmod(nfs, "/hard", 0600), 0);
  std::array<timeval, 2> times{{{1000, 0}, {2000, 0}}};
  ASSERT_EQ(nfs_utimes(nfs, "/hard", times.data()), 0);

  nfs_stat_64 status{};
  ASSERT_EQ(nfs_stat64(nfs, "/soft", &status), 0);
  EXPECT_EQ(status.nfs_mode, S_IFREG | 0600);
  EXPECT_EQ(status.nfs_nlink, 2);
  EXPECT_EQ(status.nfs_uid, ordinary_uid());
  EXPECT_EQ(status.nfs_mtime, 2000);
  EXPECT_EQ(get("/soft"), "0123");
  EXPECT_EQ(contents_of(exported / "soft"), "0123");
  struct statvfs space{};
  ASSERT_EQ(nfs_statvfs(nfs, "/", &space), 0);
  EXPECT_EQ(space.f_blocks, fs::space(exported).capacity / space.f_frsize);

  EXPECT_EQ(nfs_rmdir(nfs, "/folder"), -ENOTEMPTY);
  EXPECT_EQ(nfs_mkdir(nfs, "/folder"), -EEXIST);
  EXPECT_EQ(nfs_unlink(nfs, "/missing"), -ENOENT);
  EXPECT_EQ(nfs_unlink(nfs, "/folder/moved"), 0);
  EXPECT_EQ(nfs_rmdir(nfs, "/folder"), 0);
  EXPECT_THAT(names_in("/"), testing::ElementsAre(".", "..", "hard", "soft"));
}

TEST_F(Libnfs, ListsALargeDirectory) {
  std::multiset<std::string> expected{".", ".."};
  for (int index = 0; index < 2000; ++index) put_file(*expected.insert(std::to_string(index)), "");
  start(launch());
  mount();
  EXPECT_TRUE(names_in("/") == expected);
}

TEST_F(Libnfs, FewDescriptorsServeManyFiles) {
  Launch confined = launch();
  confined.descriptors = 64;
  start(confined);
  mount();
  for (int index = 0; index < 200; ++index) {
    ASSERT_EQ(put(fmt::format("/{}", index), std::to_string(index)), 0) << nfs_get_error(nfs);
  }
  mount();
  for (int index = 0; index < 200; ++index) {
    ASSERT_EQ(get(fmt::format("/{}", index), 10), std::to_string(index));
  }
}

TEST_F(Libnfs, AFileSizeLimitIsAnErrorAndNotTheServersEnd) {
  Launch confined = launch();
  confined.file_bytes = kMiB;
  start(confined);
  mount();
  ASSERT_EQ(put("/file", "fits"), 0);
  EXPECT_LT(nfs_truncate(nfs, "/file", 2 * kMiB), 0);
  EXPECT_EQ(get("/file"), "fits");
}

TEST_F(Libnfs, ReadOnlyRefusesChanges) {
  put_file("file", "kept");
  start(launch({"--read-only"}));
  mount();
  EXPECT_EQ(nfs_unlink(nfs, "/file"), -EROFS);
  EXPECT_EQ(get("/file"), "kept");
}

TEST_F(Libnfs, RootIsSquashedUnlessTold) {
  start(launch());
  mount("/", 0);
  EXPECT_EQ(nfs_mkdir(nfs, "/new"), -EACCES);
  start(launch({"--no-root-squash"}));
  mount("/", 0);
  EXPECT_EQ(nfs_mkdir(nfs, "/new"), 0);
}

TEST_F(Libnfs, HandlesSurviveAKillAndARename) {
  start(launch());
  mount();
  const std::string data = seeded_bytes(100'000, 2);
  ASSERT_EQ(nfs_mkdir(nfs, "/folder"), 0);
  ASSERT_EQ(put("/folder/file", data), 0);
  nfsfh* file = nullptr;
  ASSERT_EQ(nfs_open(nfs, "/folder/file", O_RDONLY, &file), 0);
  EXPECT_EQ(nfs_rename(nfs, "/folder", "/renamed"), 0);

  EXPECT_EQ(server->stop(SIGKILL), 128 + SIGKILL);
  start(launch());
  mount();
  EXPECT_TRUE(read_from(file) == data);
  nfs_close(nfs, file);
}

}  // namespace
}  // namespace casement::host
