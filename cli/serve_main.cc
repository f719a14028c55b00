#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include <fmt/format.h>

#include "cli/serve_nfs.h"
#include "cli/serve_nvme.h"
#include "cli/serve_options.h"
#include "cli/serve_process.h"
#include "core/log.h"
#include "store/files.h"
#include "store/state.h"
#include "transport/lanes.h"

namespace casement::cli {
namespace {

template <class T>
T or_give_up(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

Result<std::filesystem::path> real_directory(const std::string& typed) {
  if (typed.empty()) return {};
  std::error_code error;
  std::filesystem::path path = std::filesystem::canonical(typed, error);
  if (!error && !std::filesystem::is_directory(path, error) && !error) {
    error = std::make_error_code(std::errc::not_a_directory);
  }
  if (!error) return path;
  return fail(error.value(),
              fmt::format("cannot export '{}': {}; name a directory that this user can reach",
                          typed, error.message()));
}

void announce(const std::optional<NfsService>& nfs, const NvmeService* nvme) {
  std::string ready = "ready";
  std::vector<std::string> commands;
  if (nfs) {
    ready += " " + nfs->ports();
    commands = nfs->mount_commands();
  }
  if (nvme != nullptr) {
    ready += " " + nvme->ports();
    std::ranges::copy(nvme->connect_commands(), std::back_inserter(commands));
  }
  // In one write, so that whoever sees `ready` also sees the commands.
  const std::string text = fmt::format("{}\n{}\n", ready, fmt::join(commands, "\n"));
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

void serve(const ServeOptions& options) {
  log::set_level(options.verbose ? log::Level::kDebug : log::Level::kInfo);
  if (options.directory.empty() && options.namespaces.empty()) {
    throw std::runtime_error(
        "there is nothing to serve; name a directory, or add --namespace FILE");
  }
  prepare_process();
  const std::filesystem::path directory = or_give_up(real_directory(options.directory));
  const Addresses hosts = or_give_up(listen_hosts(options.listen));
  const std::vector<transport::Subnet> allowed = or_give_up(allowed_subnets(options.allow, hosts));
  const std::filesystem::path state_directory =
      options.state_directory.empty() ? or_give_up(default_state_directory(directory))
                                      : std::filesystem::path(options.state_directory);

  const StopSignals stop_signals;
  Loop loop;
  const auto state = or_give_up(store::State::open(state_directory, directory));
  store::Files files;
  std::unique_ptr<store::Tree> tree;
  if (!directory.empty()) {
    tree = or_give_up(store::Tree::open(
        directory, *state, files, {.read_only = options.read_only, .direct = options.direct}));
  }
  transport::Lanes lanes(options.threads != 0 ? options.threads : default_threads());
  // First, so that NFS never finds a namespace's file unprotected.
  std::unique_ptr<NvmeService> nvme;
  if (!options.namespaces.empty()) {
    nvme = or_give_up(NvmeService::open(options, allowed, *state, files, lanes));
    or_give_up(nvme->listen(hosts));
  }
  std::optional<NfsService> nfs;
  if (tree) or_give_up(nfs.emplace(options, allowed, *tree, *state, lanes).listen(hosts));

  std::vector<std::string> clients(allowed.size());
  std::ranges::transform(allowed, clients.begin(), &transport::Subnet::text);
  log::info("exporting {} {} to {}, with state in {}", tree ? directory.native() : "disks",
            options.read_only ? "read-only" : "read-write",
            fmt::format("{}", fmt::join(clients, " ")), state_directory.native());
  if (options.listen.empty())
    log::info("only this machine can connect; --listen ADDR admits others");
  announce(nfs, nvme.get());

  stop_signals.wait();
  log::info("stopping");
}

}  // namespace casement::cli
