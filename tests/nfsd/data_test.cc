#include "tests/nfsd/served.h"

namespace casement::nfsd {
namespace {

TEST_P(Served, MovesDataOfAnyLengthAtOddOffsets) {
  const Fh file = put_file("file");
  for (const count3 length :
       {1U, 2U, 3U, 4U, 913U, 3900U, 4096U, 4097U, 65537U, 1048575U, 1048576U}) {
    SCOPED_TRACE(length);
    const std::string data = seeded_bytes(length, length);
    const WRITE3res written = write(file, 4093, data);
    ASSERT_EQ(written.status, NFS3_OK);
    EXPECT_EQ(written.WRITE3res_u.resok.count, length);
    EXPECT_TRUE(contents_of("file") == std::string(4093, '\0') + data);

    const READ3res got = read(file, 4093, length);
    ASSERT_EQ(got.status, NFS3_OK);
    EXPECT_EQ(got.READ3res_u.resok.count, length);
    EXPECT_TRUE(got.READ3res_u.resok.eof);
    EXPECT_TRUE(rpc::text_of(got.READ3res_u.resok.data) == data);
  }
}

TEST_P(Served, ReadSaysWhereTheFileEnds) {
  const Fh file = put_file("file", "0123456789");
  const auto expect = [&](offset3 offset, count3 count, std::string_view data, bool eof) {
    SCOPED_TRACE(offset);
    const READ3res results = read(file, offset, count);
    ASSERT_EQ(results.status, NFS3_OK);
    const READ3resok& ok = results.READ3res_u.resok;
    EXPECT_EQ(rpc::text_of(ok.data), data);
    EXPECT_EQ(ok.count, data.size());
    EXPECT_EQ(ok.eof != 0, eof);
    EXPECT_EQ(present(ok.file_attributes).size, 10);
  };
  expect(0, 0, "", false);
  expect(0, 9, "012345678", false);
  expect(1, 9, "123456789", true);
  expect(8, 9000, "89", true);
  for (const offset3 offset : {10UL, 11UL, INT64_MAX - 1UL, INT64_MAX + 0UL, INT64_MAX + 1UL,
                               UINT64_MAX - 1, UINT64_MAX}) {
    expect(offset, 4096, "", true);
  }
}

TEST_P(Served, TransfersBeyondTheLimitAreShort) {
  const Fh file = put_file("file");
  const WRITE3res written = write(file, 0, std::string(kMiB + 8, 'x'));
  ASSERT_EQ(written.status, NFS3_OK);
  EXPECT_EQ(written.WRITE3res_u.resok.count, kMiB);
  EXPECT_EQ(status_of("file").st_size, kMiB);

  fs::resize_file(local("file"), 3 * kMiB);
  const READ3res got = read(file, 0, UINT32_MAX);
  ASSERT_EQ(got.status, NFS3_OK);
  EXPECT_EQ(got.READ3res_u.resok.count, kMiB);
  EXPECT_FALSE(got.READ3res_u.resok.eof);
}

TEST_P(Served, WritesAndCommitShareAVerifierUntilARestart) {
  const Fh file = put_file("file");
  const writeverf3 verifier = commit(file).COMMIT3res_u.resok.verf;
  for (const stable_how3 stable : {UNSTABLE, DATA_SYNC, FILE_SYNC}) {
    const WRITE3res results = write(file, stable, "x", stable);
    ASSERT_EQ(results.status, NFS3_OK);
    const WRITE3resok& ok = results.WRITE3res_u.resok;
    EXPECT_EQ(ok.committed, stable);
    EXPECT_EQ(ok.verf, verifier);
    EXPECT_EQ(present(ok.file_wcc.before).size, stable);
    EXPECT_EQ(present(ok.file_wcc.after).size, stable + 1);
  }
  restart();
  const COMMIT3res committed = commit(file);
  ASSERT_EQ(committed.status, NFS3_OK);
  EXPECT_NE(committed.COMMIT3res_u.resok.verf, verifier);
  EXPECT_EQ(present(committed.COMMIT3res_u.resok.file_wcc.after).size, 3);
}

TEST_P(Served, AnEmptyWriteChangesNothing) {
  const Fh file = put_file("file", "kept");
  ASSERT_EQ(setattr(file, {.mtime = {SET_TO_CLIENT_TIME, {{1000, 0}}}}).status, NFS3_OK);
  const WRITE3res results = write(file, 100, "");
  ASSERT_EQ(results.status, NFS3_OK);
  EXPECT_EQ(results.WRITE3res_u.resok.count, 0);
  EXPECT_EQ(status_of("file").st_mtim.tv_sec, 1000);
  EXPECT_EQ(contents_of("file"), "kept");
}

TEST_P(Served, WriteRefusals) {
  const Fh file = put_file("file", "kept");
  EXPECT_EQ(write(file, 0, "abcd", UNSTABLE, 5).status, NFS3ERR_INVAL);
  EXPECT_EQ(write(file, 0, "abcd", UNSTABLE, 3).status, NFS3ERR_INVAL);
  EXPECT_EQ(write(file, 0, "abcd", FILE_SYNC + 1).status, NFS3ERR_INVAL);
  for (const offset3 offset :
       {INT64_MAX - 1UL, INT64_MAX + 0UL, INT64_MAX + 1UL, UINT64_MAX - 1, UINT64_MAX}) {
    EXPECT_EQ(write(file, offset, "abcd").status, NFS3ERR_FBIG) << offset;
  }
  credentials = kStranger;
  const WRITE3res denied = write(file, 0, "abcd");
  EXPECT_EQ(denied.status, NFS3ERR_ACCES);
  EXPECT_EQ(present(denied.WRITE3res_u.resfail.file_wcc.after).size, 4);
  EXPECT_EQ(contents_of("file"), "kept");
}

TEST_P(Served, OnlyRegularFilesHoldData) {
  put_file("file", "kept");
  fs::create_symlink("file", local("link"));
  ASSERT_EQ(mkfifo(local("fifo").c_str(), 0666), 0);
  for (const Fh& object : {root, find("link"), find("fifo")}) {
    EXPECT_EQ(read(object, 0, 4).status, NFS3ERR_INVAL);
    EXPECT_EQ(write(object, 0, "abcd").status, NFS3ERR_INVAL);
  }
  EXPECT_EQ(contents_of("file"), "kept");
}

TEST_P(Served, EachReadIsCheckedAgainstItsOwnCaller) {
  const Fh file = put_file("file", "secret", 0600);
  ASSERT_EQ(read(file, 0, 6).status, NFS3_OK);
  credentials = kStranger;
  const READ3res denied = read(file, 0, 6);
  EXPECT_EQ(denied.status, NFS3ERR_ACCES);
  EXPECT_EQ(present(denied.READ3res_u.resfail.file_attributes).mode, 0600);
}

TEST_P(Served, SymlinksKeepTheirTargetExactly) {
  for (const std::string& target : {std::string("../a b//\xff"), std::string(PATH_MAX - 1, 'x')}) {
    const std::string name = std::to_string(target.size());
    const SYMLINK3res made = symlink(root / name, target);
    ASSERT_EQ(made.status, NFS3_OK);
    EXPECT_EQ(present(made.CREATE3res_u.resok.obj_attributes).type, NF3LNK);
    EXPECT_EQ(fs::read_symlink(local(name)).native(), target);
    const READLINK3res got = readlink(find(name));
    ASSERT_EQ(got.status, NFS3_OK);
    EXPECT_EQ(rpc::text_of(got.READLINK3res_u.resok.data), target);
  }
  EXPECT_EQ(symlink(root / "new", std::string(PATH_MAX, 'x')).status, NFS3ERR_NAMETOOLONG);
  EXPECT_EQ(symlink(root / "new", "").status, NFS3ERR_ACCES);
  EXPECT_EQ(symlink(root / "new", std::string("a\0b", 3)).status, NFS3ERR_ACCES);
  EXPECT_EQ(lookup(root / "new").status, NFS3ERR_NOENT);
  EXPECT_EQ(readlink(put_file("file")).status, NFS3ERR_INVAL);
  EXPECT_EQ(readlink(root).status, NFS3ERR_INVAL);
}

}  // namespace
}  // namespace casement::nfsd
