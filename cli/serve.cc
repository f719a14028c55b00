#include "cli/serve.h"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/serve_options.h"

namespace casement::cli {

void add_serve_command(CLI::App& app) {
  constexpr unsigned kMaxThreads = 256;
  const CLI::Range port(0, UINT16_MAX, "");
  const auto options = std::make_shared<ServeOptions>();
  CLI::App& command = *app.add_subcommand("serve", "Export a directory over NFS, on RDMA and TCP");
  command.add_option("DIR", options->directory, "The directory to export")->required();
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
  command.add_flag("--direct", options->direct, "Bypass the page cache for aligned transfers");
  command.add_flag("--no-rpcbind", options->no_rpcbind, "Do not register with rpcbind");
  command.add_flag("--verbose", options->verbose, "Log details too");
  command.callback([options] { serve(*options); });
}

}  // namespace casement::cli
