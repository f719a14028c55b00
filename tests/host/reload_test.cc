// Several exports, and what SIGHUP changes for the clients of a running server.
#include <fcntl.h>
#include <fmt/core.h>

#include <csignal>
#include <thread>

#include "tests/host/configured.h"
#include "tests/host/connection.h"

namespace casement::host {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Raw XDR, in and out.
struct Message {
  static bool_t put(XDR* xdr, Message* message) {
    return xdr_opaque(xdr, message->bytes.data(), static_cast<u_int>(message->bytes.size()));
  }
  // Keeps the opaque item that follows a good status, if it is the size of a handle.
  static bool_t get_handle(XDR* xdr, Message* message) {
    std::array<char, 64> handle{};
    char* start = handle.data();
    u_int size = 0;
    if (xdr_int(xdr, &message->status) == 0) return FALSE;
    if (message->status != 0) return TRUE;
    if (xdr_bytes(xdr, &start, &size, handle.size()) == 0) return FALSE;
    message->bytes.assign(start, size);
    return TRUE;
  }
  void add(const std::string& opaque) {
    const uint32_t size = htonl(static_cast<uint32_t>(opaque.size()));
    bytes += std::string(reinterpret_cast<const char*>(&size), sizeof size) + opaque;
    bytes.resize(RNDUP(bytes.size()));
  }

  std::string bytes;
  int status = -1;
};

// An NFSv3 client with no identity, whose calls fail for good once the server drops it.
class Visitor {
 public:
  Visitor(uint16_t port, const char* host)
      : port_(port), host_(host), nfs_(port, kNfs, 3, {host}) {}

  // Empty if it is refused.
  std::string mount(const std::string& path) const {
    Message arguments;
    Message results;
    arguments.add(path);
    Connection(port_, kMount, 3, {host_})
        .call(kMnt, reinterpret_cast<xdrproc_t>(Message::put), &arguments,
              reinterpret_cast<xdrproc_t>(Message::get_handle), &results);
    return results.bytes;
  }

  // Both return an nfsstat3, or -1 for a failure of the call itself.
  int getattr(const std::string& handle) {
    Message arguments;
    arguments.add(handle);
    return call(1, arguments);
  }
  int mkdir(const std::string& handle, const std::string& name) {
    Message arguments;
    arguments.add(handle);
    arguments.add(name);
    arguments.bytes.append(24, '\0');  // sets no attribute
    return call(9, arguments);
  }

 private:
  int call(rpcproc_t procedure, Message& arguments) {
    int status = -1;
    nfs_.call(procedure, reinterpret_cast<xdrproc_t>(Message::put), &arguments,
              reinterpret_cast<xdrproc_t>(xdr_int), &status);
    return status;
  }

  uint16_t port_;
  const char* host_;
  Connection nfs_;
};

constexpr int kStaleHandle = 70;
constexpr const char* kFirstExport = "[[export]]\npath = 'export'\nname = '/a'\n";
constexpr const char* kSecondExport = "[[export]]\npath = 'other'\nname = '/b'\n";
constexpr const char* kOneDisk =
    "[[subsystem]]\n[[subsystem.namespace]]\npath = 'd1'\nsize = '1m'\n";

class Reloading : public Configured {
 protected:
  Reloading() {
    std::signal(SIGPIPE, SIG_IGN);  // libtirpc writes to sockets that the server has closed
    fs::permissions(exported, fs::perms::all);
  }

  void serve(const std::string& text) {
    write_config(kFreePorts + text);
    server.emplace(with_config());
    ASSERT_THAT(server->output(), testing::StartsWith("ready")) << server->errors();
  }

  // Returns what the server logs, up to its verdict.
  std::string hang_up(std::string_view verdict) {
    const size_t before = server->errors().size();
    kill(server->pid(), SIGHUP);
    while (true) {
      std::string logged = server->errors().substr(before);
      if (logged.contains(verdict) && logged.ends_with('\n')) return logged;
      if (contents_of(fmt::format("/proc/{}/stat", server->pid())).contains(") Z ")) {
        throw std::runtime_error("the server died: " + logged);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

  std::string reload(const std::string& text) {
    write_config(kFreePorts + text);
    return hang_up("reloaded");
  }

  // What it has printed since its start, or since the last call.
  std::string announced() const {
    const Fd pipe(open(fmt::format("/proc/{}/fd/1", server->pid()).c_str(), O_RDONLY | O_NONBLOCK));
    std::string text(PIPE_BUF, '\0');
    text.resize(std::max<ssize_t>(read(pipe.get(), text.data(), text.size()), 0));
    return text;
  }

  static uint16_t port_in(const std::string& text) {
    return static_cast<uint16_t>(std::stoi(text.substr(text.find("nfs-port=") + 9)));
  }
  static std::string nqn_in(const std::string& text) { return text.substr(text.find(" -n ")); }
  Visitor visitor(const char* host = "127.0.0.1") const { return {server->port(), host}; }
};

TEST_F(Reloading, EachExportAdmitsItsOwnAddresses) {
  serve(
      fmt::format("{}allow = '127.0.0.2'\n{}allow = '127.0.0.2/31'", kFirstExport, kSecondExport));
  EXPECT_THAT(server->output(),
              AllOf(HasSubstr(" 127.0.0.1:/a /mnt\n"), HasSubstr(" 127.0.0.1:/b /mnt\n")));
  Visitor both = visitor("127.0.0.2");
  Visitor second_only = visitor("127.0.0.3");
  const std::string first = both.mount("/a");
  EXPECT_EQ(both.getattr(first), 0);
  EXPECT_EQ(second_only.getattr(second_only.mount("/b")), 0);
  EXPECT_EQ(second_only.mount("/a"), "");
  EXPECT_EQ(second_only.getattr(first), kStaleHandle);
  EXPECT_EQ(visitor("127.0.0.4").getattr(first), -1);
}

TEST_F(Reloading, AClientKeepsWorkingWhileExportsAndDisksAreAdded) {
  serve(kFirstExport);
  Visitor busy = visitor();
  const std::string root = busy.mount("/a");
  EXPECT_EQ(busy.mount("/b"), "");
  {
    const std::jthread load([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ASSERT_EQ(busy.getattr(root), 0);
    });
    std::string text = fmt::format("{}{}{}", kFirstExport, kSecondExport, kOneDisk);
    EXPECT_THAT(reload(text), HasSubstr("namespace 1 is"));
    EXPECT_THAT(announced(), AllOf(HasSubstr(" nvme-port="), HasSubstr(":/b /mnt")));
    text += "[[subsystem]]\nnqn = 'nqn.b'\n[[subsystem.namespace]]\npath = 'd2'\nsize = '1m'";
    EXPECT_THAT(reload(text), AllOf(HasSubstr("namespace 2 is"), Not(HasSubstr("restart"))));
    EXPECT_THAT(announced(), HasSubstr(" -n nqn.b\n"));
  }
  EXPECT_EQ(busy.mkdir(root, "made"), 0);
  EXPECT_EQ(busy.getattr(busy.mount("/b")), 0);
}

TEST_F(Reloading, ChangedRulesBindTheNextCall) {
  const std::string first = kFirstExport;
  serve(first + "allow = '127.0.0.2/31'");
  Visitor staying = visitor("127.0.0.2");
  Visitor leaving = visitor("127.0.0.3");
  const std::string root = staying.mount("/a");
  ASSERT_EQ(leaving.getattr(root), 0);
  reload(first + "allow = ['127.0.0.2', '127.0.0.9']\nread-only = true");
  EXPECT_EQ(staying.mkdir(root, "x"), EROFS);
  EXPECT_NE(leaving.getattr(root), 0);
  EXPECT_EQ(visitor("127.0.0.9").getattr(root), 0);
  EXPECT_THAT(reload(kSecondExport), HasSubstr("no longer exporting " + exported.native()));
  EXPECT_EQ(staying.getattr(root), kStaleHandle);
  reload(first);
  EXPECT_EQ(staying.mkdir(root, "x"), 0);
}

TEST_F(Reloading, AnExportThatBeganReadOnlyOpensForWriting) {
  serve(fmt::format("read-only = true\n{}", kFirstExport));
  Visitor client = visitor();
  const std::string root = client.mount("/a");
  EXPECT_EQ(client.mkdir(root, "x"), EROFS);
  reload(kFirstExport);
  EXPECT_EQ(client.mkdir(root, "x"), 0);
}

TEST_F(Reloading, ABadFileChangesNothing) {
  serve(kFirstExport);
  Visitor client = visitor();
  const std::string root = client.mount("/a");
  const std::string changed = fmt::format("{}allow = []\n{}", kFirstExport, kSecondExport);
  EXPECT_THAT(reload(changed + "oops = 1"),
              AllOf(HasSubstr("not reloaded"), HasSubstr("toml:13: ")));
  EXPECT_THAT(reload("memory = '99999999999999999999999'"), HasSubstr("is not a size"));
  // These two fail only once the first export's neighbour is open.
  make_directory("third");
  EXPECT_THAT(reload(changed + "[[export]]\npath = 'third'\nstate-dir = 'casement.toml/x'"),
              AllOf(HasSubstr("not reloaded"), HasSubstr("toml:13: cannot use the state")));
  write_config(fmt::format("nvme-port = {}\n{}{}", server->port(), changed, kOneDisk));
  EXPECT_THAT(hang_up("reloaded"), AllOf(HasSubstr("not reloaded"), HasSubstr("in use")));
  fs::remove(file);
  EXPECT_THAT(hang_up("reloaded"), HasSubstr("No such file"));
  EXPECT_EQ(client.getattr(root), 0);
  EXPECT_EQ(client.mount("/b"), "");
  EXPECT_THAT(reload(fmt::format("{}{}{}", kFirstExport, kSecondExport, kOneDisk)),
              HasSubstr("info: reloaded"));
  EXPECT_EQ(client.getattr(client.mount("/b")), 0);
}

TEST_F(Reloading, NamesWhatNeedsARestartAndAppliesTheRest) {
  serve(fmt::format("{}{}", kFirstExport, kOneDisk));
  Visitor client = visitor();
  const std::string root = client.mount("/a");
  const std::string changed = fmt::format(
      "listen = '192.0.2.1'\nlease = 10\n[[export]]\npath = 'export'\nname = '/new'\n"
      "read-only = true\n[[export]]\npath = 'other'\nname = '/a'\n{}block-size = 4096",
      kOneDisk);
  for (int time = 0; time < 2; ++time) {
    EXPECT_THAT(reload(changed),
                testing::ContainsRegex("need a restart: .*toml:6: listen; .*toml:7: lease; name of "
                                       ".*export; the export .*other, .*block-size of .*d1\n"));
  }
  EXPECT_EQ(client.mount("/a"), root);
  EXPECT_EQ(client.mkdir(root, "x"), EROFS);
}

TEST_F(Reloading, AnotherDirectoryInAnExportsPlaceIsRefusedWhole) {
  serve(kFirstExport);
  Visitor client = visitor();
  const std::string root = client.mount("/a");
  EXPECT_THAT(reload("[[export]]\npath = 'other'\nname = '/a'"),
              AllOf(HasSubstr("not reloaded"), HasSubstr("would take the place of")));
  EXPECT_EQ(client.getattr(root), 0);
  fs::rename(exported, folder / "private");
  make_directory("export");
  EXPECT_THAT(reload(fmt::format("{}allow = '127.0.0.9'", kFirstExport)),
              AllOf(HasSubstr("not reloaded"), HasSubstr("has been replaced")));
}

TEST_F(Reloading, ADiskThatStaysWritableGetsNoNewHosts) {
  const std::string few = "allow = '127.0.0.2'\nallow-host = 'nqn.a'\n";
  serve(few + kOneDisk);
  const std::string frozen = fmt::format("{}read-only = true", kOneDisk);
  for (const char* more : {"allow = '127.0.0.2'\n", "allow-host = 'nqn.a'\n"}) {
    EXPECT_THAT(reload(more + frozen), AllOf(HasSubstr("not reloaded"), HasSubstr("could write")));
  }
  EXPECT_THAT(reload(few + frozen), HasSubstr("need a restart: read-only of"));
}

TEST_F(Reloading, AFilesDisksKeepTheirIdentityBesideDir) {
  serve(fmt::format("{}{}", kFirstExport, kOneDisk));
  const std::string nqn = nqn_in(server->output());
  ASSERT_EQ(server->stop(SIGTERM), 0);
  start(with_config({folder / "other"}));
  EXPECT_EQ(nqn_in(server->output()), nqn);
}

TEST_F(Reloading, WithoutAFileSighupIsHarmless) {
  start(launch());
  Visitor client = visitor();
  hang_up("without --config");
  EXPECT_EQ(client.getattr(client.mount("/")), 0);
}

TEST_F(Reloading, AnEmptyServerGainsEverythingAndKeepsItsIdentity) {
  serve("");
  EXPECT_EQ(server->output(), "ready\n");
  EXPECT_FALSE(fs::exists(state_home));
  reload(kOneDisk);
  const std::string nqn = nqn_in(announced());
  const std::string both = fmt::format("{}{}", kFirstExport, kOneDisk);
  EXPECT_THAT(reload(both), Not(HasSubstr("restart")));
  const std::string root = Visitor(port_in(announced()), "127.0.0.1").mount("/a");
  ASSERT_EQ(server->stop(SIGTERM), 0);

  serve(kSecondExport + both);
  EXPECT_EQ(nqn_in(server->output()), nqn);
  EXPECT_EQ(visitor().getattr(root), 0);
}

TEST_F(Reloading, HandlesAndDisksOutlastAMoveFromTheCommandLine) {
  const auto serve_alone = [this](std::vector<std::string> flags) {
    flags.insert(flags.end(), {"--no-rpcbind", "--nfs-port=0", "--rdma-port=0", "--nvme-port=0"});
    start({.arguments = flags, .environment = with_config().environment});
    std::string root = visitor().mount("/");
    EXPECT_EQ(server->stop(SIGTERM), 0);
    return root;
  };
  const std::string second = serve_alone({folder / "other"});
  const std::string first = serve_alone({exported, "--namespace", folder / "d1:1m"});
  const std::string nqn = nqn_in(server->output());
  serve(fmt::format("{}{}{}", kFirstExport, kSecondExport, kOneDisk));
  EXPECT_EQ(nqn_in(server->output()), nqn);
  EXPECT_EQ(visitor().getattr(first), 0);
  EXPECT_EQ(visitor().getattr(second), 0);
}

}  // namespace
}  // namespace casement::host
