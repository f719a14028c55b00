#include "cli/serve.h"

#include <CLI/CLI.hpp>
#include <filesystem>
#include <memory>

#include "cli/serve_options.h"

namespace casement::cli {
namespace {

// Device names may hold colons, so a path that exists is taken whole.
NamespaceArgument parse_namespace(const std::string& text) {
  const size_t colon = text.rfind(':');
  std::error_code missing;
  if (colon == std::string::npos || std::filesystem::exists(text, missing)) return {text};
  std::string size = text.substr(colon + 1);
  const bool kilo_is_1000 = false;
  uint64_t bytes = 0;
  if (size.find_first_of("0123456789") != 0 || !CLI::AsSizeValue(kilo_is_1000)(size).empty() ||
      !CLI::detail::lexical_cast(size, bytes)) {
    throw CLI::ValidationError(
        "--namespace", "'" + text + "' is neither a file nor FILE:SIZE, as in disk.img:10g");
  }
  return {text.substr(0, colon), bytes};
}

void add_nvme_flags(CLI::App& command, ServeOptions& options) {
  const auto take = [&options](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) options.namespaces.push_back(parse_namespace(text));
  };
  CLI::Option* namespaces =
      command
          .add_option_function<std::vector<std::string>>(
              "--namespace", take,
              "A file or block device to serve over NVMe-oF. SIZE, such as 10g, creates a missing "
              "file. Repeatable")
          ->type_name("FILE[:SIZE]")
          ->allow_extra_args(false);
  command.add_option("--block-size", options.block_bytes, "Of every namespace")
      ->type_name("BYTES")
      ->check(CLI::IsMember({512, 4096}))
      ->capture_default_str()
      ->needs(namespaces);
  command
      .add_option("--nqn", options.nqn, "The subsystem's name. Default: one made at first start")
      ->type_name("NQN")
      ->needs(namespaces);
  command.add_option("--nvme-port", options.nvme_port, "TCP and RDMA port of NVMe-oF; 0 picks one")
      ->type_name("PORT")
      ->check(CLI::Range(0, UINT16_MAX, ""))
      ->capture_default_str();
  command
      .add_option("--allow-host", options.allowed_hosts,
                  "NVMe hosts to admit. Repeatable. Default: any, from an allowed address")
      ->type_name("NQN")
      ->allow_extra_args(false)
      ->needs(namespaces);
}

}  // namespace

void add_serve_command(CLI::App& app) {
  constexpr unsigned kMaxThreads = 256;
  const CLI::Range port(0, UINT16_MAX, "");
  const auto options = std::make_shared<ServeOptions>();
  CLI::App& command = *app.add_subcommand(
      "serve", "Export a directory over NFS and disks over NVMe-oF, on RDMA and TCP");
  command.add_option("DIR", options->directory, "The directory to export");
  command
      .add_option("--listen", options->listen,
                  "An address to listen on; 0.0.0.0 or :: for all. Repeatable. Default: 127.0.0.1")
      ->type_name("ADDR")
      ->allow_extra_args(false);
  command.add_option("--nfs-port", options->nfs_port, "TCP port of NFS and MOUNT; 0 picks one")
      ->type_name("PORT")
      ->check(port)
      ->capture_default_str();
  command.add_option("--rdma-port", options->rdma_port, "RDMA port of NFS; 0 picks one")
      ->type_name("PORT")
      ->check(port)
      ->capture_default_str();
  command
      .add_option("--allow", options->allow,
                  "Clients to admit. Repeatable. Default: the subnets of the listen addresses")
      ->type_name("CIDR")
      ->allow_extra_args(false);
  command.add_flag("--read-only", options->read_only, "Refuse every change");
  command.add_flag("--no-root-squash", options->no_root_squash,
                   "Let a client's root act as root, instead of as nobody");
  command.add_flag("--insecure", options->insecure,
                   "When run as root, also admit TCP source ports above 1023");
  command
      .add_option("--state-dir", options->state_directory,
                  "Where to keep what makes file handles last. Default: a folder for this export "
                  "in /var/lib/casement for root, else in ~/.local/state/casement")
      ->type_name("DIR");
  command
      .add_option("--threads", options->threads,
                  "Event loops. Default: one for each CPU, up to eight")
      ->type_name("N")
      ->check(CLI::Range(1U, kMaxThreads, ""));
  command
      .add_option("--lease", options->lease_seconds,
                  "How long a silent NFSv4 client keeps its locks, and how long clients have to "
                  "reclaim theirs after a restart")
      ->type_name("SECONDS")
      ->check(CLI::Range(5U, 3600U, ""))
      ->capture_default_str();
  command.add_flag("--direct", options->direct, "Bypass the page cache for aligned transfers");
  command.add_flag("--no-rpcbind", options->no_rpcbind, "Do not register with rpcbind");
  add_nvme_flags(command, *options);
  command.add_flag("--verbose", options->verbose, "Log details too");
  command.callback([options] { serve(*options); });
}

}  // namespace casement::cli
