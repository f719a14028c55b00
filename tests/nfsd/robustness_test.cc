#include <sys/socket.h>

#include <fstream>
#include <random>

#include "core/workers.h"
#include "nfsd/v3/status.h"
#include "tests/nfsd/served.h"

namespace casement::nfsd {
namespace {

// Sends a call on a connection of its own, and returns the reply.
std::string exchange_once(const transport::Address& server, ConstBytes record) {
  const Fd connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  EXPECT_EQ(connect(connection.get(), server.raw(), server.size()), 0);
  EXPECT_EQ(send(connection.get(), record.data(), record.size(), MSG_NOSIGNAL), record.size());
  uint32_t mark = 0;
  EXPECT_EQ(recv(connection.get(), &mark, sizeof mark, MSG_WAITALL), sizeof mark);
  std::string reply(ntohl(mark) & 0xffffU, '\0');
  EXPECT_EQ(recv(connection.get(), reply.data(), reply.size(), MSG_WAITALL), reply.size());
  return reply;
}

// The server accepts connections on this thread's loop, which therefore must keep running.
Task<std::string> exchange_aside(const transport::Address& server, ConstBytes record) {
  co_return co_await offload([&] { return exchange_once(server, record); });
}

// rpc::Client never resends, so these tests write the records themselves.
class Resending : public Served {
 protected:
  // Sends the call, runs `between`, and resends it on a new connection.
  template <class Args>
  void send_twice(
      uint32_t procedure, rpc::Codec<Args> codec, const Args& args,
      const std::function<void()>& between = [] {}) {
    SCOPED_TRACE(procedure);
    alignas(4) std::array<std::byte, 1024> space{};
    rpc::Encoder encoder(space);
    encoder.put(0);
    rpc::put_call_header(encoder, {++xid_, {NFS_PROGRAM, NFS_V3, procedure}, credentials});
    encoder.put(codec, args);
    encoder.patch(0, 0x8000'0000U | static_cast<uint32_t>(encoder.size() - 4));
    std::vector<std::byte> record;
    for (const ConstBytes piece : encoder.pieces()) {
      record.insert(record.end(), piece.begin(), piece.end());
    }
    const std::string first = block_on(exchange_aside(tcp_address, record));
    EXPECT_EQ(first.substr(rpc::kReplyHeaderBytes, 4), std::string(4, '\0')) << "NFS3_OK";
    between();
    EXPECT_EQ(block_on(exchange_aside(tcp_address, record)), first);
  }

 private:
  uint32_t xid_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Over, Resending, testing::Values(rpc::Protocol::kTcp), protocol_name);

TEST_P(Resending, ChangesToNamesTakeEffectOnce) {
  send_twice(NFSPROC3_CREATE, xdr_CREATE3args, {root / "file", guarded()});
  send_twice(NFSPROC3_MKDIR, xdr_MKDIR3args, {root / "folder", with_mode(0755)});
  send_twice(NFSPROC3_SYMLINK, xdr_SYMLINK3args, {root / "link", {{}, bulk("target")}});
  send_twice(NFSPROC3_MKNOD, xdr_MKNOD3args, {root / "fifo", {NF3FIFO}});
  send_twice(NFSPROC3_LINK, xdr_LINK3args, {find("file"), root / "second"});
  send_twice(NFSPROC3_RENAME, xdr_RENAME3args, {root / "second", root / "third"});
  send_twice(NFSPROC3_RMDIR, xdr_RMDIR3args, {root / "folder"});
  send_twice(NFSPROC3_REMOVE, xdr_REMOVE3args, {root / "file"},
             [this] { put_file("file", "new"); });
  EXPECT_EQ(contents_of("file"), "new");
}

TEST_P(Resending, AWriteOrTruncationDoesNotUndoNewerData) {
  const Fh file = put_file("file");
  const auto overwrite = [this] { std::ofstream(local("file")) << "new"; };
  send_twice(NFSPROC3_WRITE, xdr_WRITE3args, {file, 0, 3, FILE_SYNC, bulk("old")}, overwrite);
  EXPECT_EQ(contents_of("file"), "new");
  send_twice(NFSPROC3_SETATTR, xdr_SETATTR3args, {file, with_size(0)}, overwrite);
  EXPECT_EQ(contents_of("file"), "new");
}

TEST_P(Served, RefusesUnknownProceduresAndMissingArguments) {
  const auto error_of = [this](rpc::Procedure procedure) {
    const Result<> result = send(procedure, [](rpc::Encoder&) {});
    return result ? 0 : result.error().code;
  };
  EXPECT_EQ(error_of({NFS_PROGRAM, NFS_V3, NFSPROC3_NULL}), 0);
  EXPECT_EQ(error_of({NFS_PROGRAM, NFS_V3, NFSPROC3_COMMIT + 1}), EOPNOTSUPP);
  EXPECT_EQ(error_of({MOUNT_PROGRAM, MOUNT_V3, MOUNTPROC3_EXPORT + 1}), EOPNOTSUPP);
  EXPECT_EQ(error_of({MOUNT_PROGRAM, MOUNT_V3, MOUNTPROC3_MNT}), EBADMSG);
  for (uint32_t procedure = NFSPROC3_GETATTR; procedure <= NFSPROC3_COMMIT; ++procedure) {
    EXPECT_EQ(error_of({NFS_PROGRAM, NFS_V3, procedure}), EBADMSG);
  }
}

// Mostly zeros and ones, which decode as flags, lengths and discriminants and so reach further in.
void put_garbage(rpc::Encoder& to, std::minstd_rand& random, const std::vector<Fh>& handles) {
  constexpr std::array<uint32_t, 12> kWords{0, 0, 0, 0, 0, 0, 1, 1, 2, 7, 0x8000'0000, UINT32_MAX};
  constexpr std::array<std::string_view, 6> kNames{"file", "folder", "new", "..", "/", ""};
  const auto put_place = [&] {
    to.put(xdr_nfs_fh3, handles[random() % handles.size()]);
    if (random() % 2 == 0) to.put(xdr_filename3, rpc::view_of(kNames[random() % kNames.size()]));
  };
  put_place();
  if (random() % 4 == 0) put_place();
  for (auto words = random() % 24; words > 0; --words) {
    to.put(random() % 16 == 0 ? static_cast<uint32_t>(random()) : kWords[random() % kWords.size()]);
  }
}

TEST_P(Served, AnswersGarbageWithTheProtocolsOwnErrors) {
  fs::create_symlink("file", local("link"));
  const std::vector<Fh> handles{root, put_file("file", "data"), put_directory("folder"),
                                find("link"), Fh(seeded_bytes(32, 1))};
  std::minstd_rand random(1813);
  std::map<bool, int> decoded;
  for (uint32_t round = 0; round < 2100; ++round) {
    const uint32_t procedure = 1 + (round % NFSPROC3_COMMIT);
    const bool bulky = procedure == NFSPROC3_READ || procedure == NFSPROC3_READLINK;
    const Result<> result = send(
        {NFS_PROGRAM, NFS_V3, procedure},
        [&](rpc::Encoder& to) { put_garbage(to, random, handles); }, 4096, bulky ? kMiB : 0);
    ++decoded[result.has_value()];
    if (result) {
      EXPECT_TRUE(v3::may_return(procedure, next(xdr_nfsstat3))) << round;
    } else {
      ASSERT_EQ(result.error().code, EBADMSG) << round << ": " << result.error().message();
    }
  }
  EXPECT_GT(decoded[true], 500);
  EXPECT_GT(decoded[false], 500);
  EXPECT_EQ(getattr(root).status, NFS3_OK);
}

}  // namespace
}  // namespace casement::nfsd
