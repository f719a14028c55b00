#include "client/session.h"

#include <fmt/core.h>

#include <climits>

#include "core/workers.h"

namespace casement::client {
namespace {

constexpr uint16_t kTcpPort = 2049;
constexpr uint16_t kRdmaPort = 20049;
constexpr int kMaxSymlinks = 40;

struct Connected {
  std::unique_ptr<rpc::Client> connection;
  transport::Address server;
};

Task<Result<Connected>> connect_to(const Url& url) {
  const Result<std::vector<transport::Address>> addresses =
      co_await offload([&] { return transport::Address::resolve(url.host, 0); });
  CO_TRY(addresses);
  Error failure;
  for (const rpc::Protocol protocol : {rpc::Protocol::kRdma, rpc::Protocol::kTcp}) {
    if (url.protocol.value_or(protocol) != protocol) continue;
    const uint16_t port = url.port.value_or(protocol == rpc::Protocol::kTcp ? kTcpPort : kRdmaPort);
    failure = {};
    for (const transport::Address& address : *addresses) {
      const rpc::ClientOptions options{.server = address.with_port(port),
                                       .protocol = protocol,
                                       .strategy = url.strategy,
                                       .timeout = url.timeout};
      Result<std::unique_ptr<rpc::Client>> connection = co_await rpc::Client::connect(options);
      if (connection) co_return Connected{std::move(*connection), options.server};
      if (failure.code == 0) failure = connection.error();
    }
  }
  co_return std::unexpected(std::move(failure));
}

std::string_view remedy_for(int code) {
  switch (code) {
    case EACCES:
    case EPERM:
      if (geteuid() == 0) {
        return "; servers usually treat root as nobody, so run as the owner, or export with "
               "--no-root-squash (no_root_squash in /etc/exports)";
      }
      return "; check the owner and mode on the server, and that it accepts unreserved ports "
             "(--insecure, or insecure in /etc/exports)";
    case EROFS:
      return "; export it without --read-only (rw in /etc/exports)";
    case ENOSPC:
    case EDQUOT:
      return "; free some space on the server";
    case ESTALE:
      return "; it was removed or replaced on the server meanwhile, so try again";
    case EIO:
      return "; see the server's log";
    default:
      return "";
  }
}

std::unexpected<Error> leaves_export(std::string_view step, const Export& from) {
  return fail(EXDEV, fmt::format("'{}' leads out of the export {}; name the file by its own export",
                                 step, join_path(from.path)));
}

}  // namespace

Session::Session(const Url& url, std::unique_ptr<rpc::Client> connection)
    : host_(url.host.contains(':') ? fmt::format("[{}]", url.host) : url.host),
      connection_(std::move(connection)),
      nfs_(*connection_, rpc::Credentials::of_process(), url.timeout) {}

Task<Result<std::unique_ptr<Session>>> Session::open(Url url) {
  Result<Connected> connected = co_await connect_to(url);
  CO_TRY(connected);
  std::unique_ptr<Session> session(new Session(url, std::move(connected->connection)));
  const Result<> attached = co_await session->attach(url, connected->server);
  if (attached) co_return session;
  co_await session->close();
  co_return session->explain("reach", url.path, attached.error());
}

Task<Result<>> Session::attach(const Url& url, transport::Address server) {
  if (url.path.size() > PATH_MAX) co_return fail(ENAMETOOLONG);
  Result<Export> found = co_await find_export(url, server, *connection_);
  CO_TRY(found);
  export_ = std::move(*found);
  co_return co_await nfs_.negotiate(export_.root);
}

Result<Names> Session::inside_export(std::string_view path) const {
  std::optional<Names> names = path_below(export_.path, split_path(path));
  if (!names) return leaves_export(path, export_);
  return std::move(*names);
}

Task<Result<Location>> Session::locate(std::string path) const {
  Result<Names> names = inside_export(path);
  CO_TRY(names);
  Names ahead(names->rbegin(), names->rend());
  std::vector<Node> trail{{export_.root, {.type = FileType::kDirectory}}};
  for (int symlinks = 0; !ahead.empty();) {
    const std::string name = std::move(ahead.back());
    ahead.pop_back();
    if (name.size() > NAME_MAX) co_return fail(ENAMETOOLONG);
    if (name == "..") {
      if (trail.size() == 1) co_return leaves_export(name, export_);
      trail.pop_back();
      continue;
    }
    const Handle directory = trail.back().handle;
    const Result<Node> node = co_await nfs_.lookup(directory, name);
    if (!node && node.error().code == ENOENT && ahead.empty() && !names_directory(path)) {
      co_return Location{directory, name};
    }
    CO_TRY(node);
    if (node->attributes.type != FileType::kSymlink) {
      const bool last = ahead.empty() && !names_directory(path);
      if (last) co_return Location{directory, name, *node};
      if (node->attributes.type != FileType::kDirectory) co_return fail(ENOTDIR);
      trail.push_back(*node);
      continue;
    }
    if (++symlinks > kMaxSymlinks) co_return fail(ELOOP);
    const Result<std::string> target = co_await nfs_.read_link(node->handle);
    CO_TRY(target);
    if (target->starts_with('/')) trail.resize(1);
    names = target->starts_with('/') ? inside_export(*target) : split_path(*target);
    CO_TRY(names);
    ahead.insert(ahead.end(), names->rbegin(), names->rend());
  }
  co_return Location{.node = trail.back()};
}

Task<Result<std::vector<std::string>>> Session::list(std::string path) const {
  const Result<Location> location = co_await locate(path);
  if (!location) co_return explain("list", path, location.error());
  if (!location->node) co_return explain("list", path, {ENOENT});
  if (location->node->attributes.type != FileType::kDirectory) {
    co_return Names(1, split_path(path).back());
  }
  Result<Names> names = co_await nfs_.list(location->node->handle);
  if (!names) co_return explain("list", path, names.error());
  co_return names;
}

std::unexpected<Error> Session::explain(std::string_view action, std::string_view path,
                                        const Error& error) const {
  return fail(error.code, fmt::format("cannot {} {}:{}: {}{}", action, host_, path, error.message(),
                                      error.detail.empty() ? remedy_for(error.code) : ""));
}

}  // namespace casement::client
