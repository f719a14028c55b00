#include "client/exports.h"

#include <fmt/format.h>
#include <rpc/mount3.h>

#include "client/nfs3.h"
#include "rpc/rpcbind.h"

namespace casement::client {
namespace {

constexpr uint16_t kFallbackMountPort = 2049;
constexpr size_t kExportListBytes = 512 * kKiB;
constexpr size_t kExportsNamedInErrors = 8;

class MountCall : public rpc::ClientCall {
 public:
  MountCall(rpc::Client& connection, uint32_t procedure)
      : ClientCall(connection, {MOUNT_PROGRAM, MOUNT_V3, procedure},
                   rpc::Credentials::of_process()) {}

  // Only some procedures take a path.
  Task<Result<>> make(std::string_view path = {}, size_t result_bytes = 512) {
    const Sizes sizes{.arguments = path.size() + (2 * rpc::kXdrUnit), .results = result_bytes};
    CO_TRY(co_await reserve(sizes));
    if (!path.empty()) arguments.put(xdr_dirpath, rpc::view_of(path));
    co_return co_await send();
  }
};

Task<Result<std::vector<std::string>>> list_exports(rpc::Client& connection) {
  MountCall call(connection, MOUNTPROC3_EXPORT);
  CO_TRY(co_await call.make({}, kExportListBytes));
  std::vector<std::string> paths;
  uint32_t follows = 0;
  while (call.results.get(follows)) {
    if (follows == 0) co_return paths;
    exportnode node{};
    if (!call.results.get(xdr_exportnode, node)) break;
    paths.emplace_back(rpc::text_of(node.ex_dir));
    groupnode group{};
    while (call.results.get(follows) && follows != 0 && call.results.get(xdr_groupnode, group)) {
    }
    if (follows != 0) break;
  }
  co_return bad_reply("has a malformed list of exports");
}

std::unexpected<Error> mount_refusal(uint32_t status, std::string_view path) {
  if (status == MNT3ERR_ACCES || status == MNT3ERR_PERM) {
    return fail(EACCES, fmt::format("the server refuses to mount {}; it must allow this machine's "
                                    "address{}",
                                    path,
                                    geteuid() == 0 ? ""
                                                   : ", and unreserved ports unless you run as "
                                                     "root (`insecure` in its export options)"));
  }
  return fail(ENOENT, fmt::format("the server cannot mount {} (MOUNT status {}); check that the "
                                  "directory exists there",
                                  path, status));
}

Task<Result<Export>> mount_export(rpc::Client& connection, const std::string& path) {
  if (path.size() > MNTPATHLEN) co_return fail(ENAMETOOLONG);
  Export mounted{split_path(path)};
  {
    MountCall call(connection, MOUNTPROC3_MNT);
    CO_TRY(co_await call.make(path));
    mountres3 reply{};
    if (!call.results.get(xdr_mountres3, reply)) co_return bad_reply("to MOUNT is malformed");
    const uint32_t status = number_in(reply.fhs_status);
    if (status != MNT3_OK) co_return mount_refusal(status, path);
    const std::string_view handle = rpc::text_of(reply.mountres3_u.mountinfo.fhandle);
    if (handle.size() > FHSIZE3) co_return bad_reply("has an oversized file handle");
    mounted.root.assign(handle.begin(), handle.end());
  }
  // The server's list of mounts is only advice, and the handle outlives the entry. Taking it off
  // now means that none is left behind, however this process ends.
  MountCall unmount(connection, MOUNTPROC3_UMNT);
  (void)co_await unmount.make(path);
  co_return mounted;
}

Task<Result<Export>> mount_longest_match(rpc::Client& connection, const Names& path) {
  const Result<std::vector<std::string>> listed = co_await list_exports(connection);
  std::vector<std::string> exports = listed.value_or(std::vector<std::string>());
  const std::string* best = nullptr;
  size_t shortest_rest = SIZE_MAX;
  for (const std::string& candidate : exports) {
    const std::optional<Names> rest = path_below(split_path(candidate), path);
    if (candidate.starts_with('/') && rest && rest->size() < shortest_rest) {
      best = &candidate;
      shortest_rest = rest->size();
    }
  }
  if (best != nullptr) co_return co_await mount_export(connection, *best);

  // A server may hide its list, or know an export by a second name.
  for (size_t length = 0; length <= path.size(); ++length) {
    const std::string prefix = join_path(std::span(path).first(length));
    Result<Export> mounted = co_await mount_export(connection, prefix);
    const int code = mounted ? 0 : mounted.error().code;
    if (code != EACCES && code != ENOENT) co_return mounted;
  }
  CO_TRY(listed);
  const bool more = exports.size() > kExportsNamedInErrors;
  if (more) exports.resize(kExportsNamedInErrors);
  co_return fail(ENOENT, fmt::format("no export holds {}; start the path with one that the server "
                                     "lists: {}{}",
                                     join_path(path), fmt::join(exports, ", "),
                                     exports.empty() ? "none" : (more ? ", ..." : "")));
}

Task<Result<>> ping_mount(rpc::Client& connection) {
  MountCall call(connection, MOUNTPROC3_NULL);
  co_return co_await call.make();
}

}  // namespace

Task<Result<Export>> find_export(const Url& url, transport::Address server, rpc::Client& nfs) {
  const Names path = split_path(url.path);
  std::optional<uint16_t> port = url.mount_port;
  if (!port && url.port && url.protocol == rpc::Protocol::kTcp) {
    const Result<> answered = co_await ping_mount(nfs);
    if (answered) co_return co_await mount_longest_match(nfs, path);
    if (answered.error().code != EPROTONOSUPPORT) CO_TRY(answered);
  }
  if (!port) {
    const Result<uint16_t> listed = co_await rpc::find_tcp_port(server, MOUNT_PROGRAM, MOUNT_V3);
    port = listed.value_or(kFallbackMountPort);
  }
  const rpc::ClientOptions options{.server = server.with_port(*port), .timeout = url.timeout};
  const Result<std::unique_ptr<rpc::Client>> connection = co_await rpc::Client::connect(options);
  Result<> reached;
  if (connection) {
    reached = co_await ping_mount(**connection);
  } else {
    reached = std::unexpected(connection.error());
  }
  Result<Export> found;
  if (reached) {
    found = co_await mount_longest_match(**connection, path);
  } else if (reached.error().code == EACCES) {
    found = std::unexpected(reached.error());
  } else {
    found = fail(reached.error().code,
                 fmt::format("no MOUNT service at {} ({}); give its TCP port as mountport=N",
                             options.server.text(), reached.error().message()));
  }
  if (connection) co_await (*connection)->close();
  co_return found;
}

}  // namespace casement::client
