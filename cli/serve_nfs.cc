#include "cli/serve_nfs.h"

#include <algorithm>

#include "core/log.h"

namespace casement::cli {
namespace {

nfsd::ExportOptions export_options(const ServeOptions& options,
                                   const std::vector<transport::Subnet>& allowed) {
  nfsd::ExportOptions result{.squash_root = !options.no_root_squash};
  for (const transport::Subnet& subnet : allowed) result.allowed_clients.push_back(subnet.text());
  return result;
}

// Naming every port spares the client from asking rpcbind, and `nolock` from looking for NLM.
std::string mount_command(std::string_view protocol, const transport::Address& address,
                          uint16_t mount_port) {
  return fmt::format(
      "mount -t nfs -o vers=3,proto={0}{1},port={2},mountport={3},mountproto=tcp{1},nolock "
      "{5}{4}:/{5} /mnt",
      protocol, address.is_ipv6() ? "6" : "", address.port(), mount_port, address.bracketed_host(),
      address.is_ipv6() ? "'" : "");
}

}  // namespace

NfsService::NfsService(const ServeOptions& options, const std::vector<transport::Subnet>& allowed,
                       store::Tree& tree, transport::Lanes& lanes)
    : options_(options),
      export_{tree, export_options(options, allowed)},
      server_(lanes, programs(),
              {.allow = allowed, .reserved_ports_only = geteuid() == 0 && !options.insecure}) {}

NfsService::~NfsService() {
  advertisements_.clear();
  block_on(server_.drain());
}

Result<> NfsService::listen(const Addresses& hosts) {
  auto tcp = listen_on_each(hosts, options_.nfs_port,
                            [this](const auto& address) { return server_.listen_tcp(address); });
  if (!tcp) return blame("--nfs-port", tcp.error());
  if (tcp->empty()) return fail(ENODEV, "no address to listen on; check --listen");
  auto rdma = listen_on_each(hosts, options_.rdma_port,
                             [this](const auto& address) { return server_.listen_rdma(address); });
  if (!rdma) return blame("--rdma-port", rdma.error());
  bound_ = {*tcp, *rdma};
  if (!options_.no_rpcbind) advertise();
  return {};
}

// rpcbind holds one address of each family for a program.
void NfsService::advertise() {
  for (const bool ipv6 : {false, true}) {
    const auto address = std::ranges::find(bound_.tcp, ipv6, &transport::Address::is_ipv6);
    if (address == bound_.tcp.end()) continue;
    for (const rpc::Program* program : programs()) {
      auto advertisement = rpc::Advertisement::create(*program, *address);
      if (advertisement) {
        advertisements_.push_back(std::move(*advertisement));
        continue;
      }
      const auto say = advertisement.error().code == ENOENT ? log::debug<std::string>
                                                            : log::warning<std::string>;
      say("not registered with rpcbind, so clients must name the ports: {}",
          advertisement.error().message());
      return;
    }
  }
}

std::string NfsService::ports() const {
  std::string text = fmt::format("nfs-port={}", bound_.tcp.front().port());
  if (!bound_.rdma.empty()) text += fmt::format(" rdma-port={}", bound_.rdma.front().port());
  return text;
}

std::vector<std::string> NfsService::mount_commands() const {
  const uint16_t mount_port = bound_.tcp.front().port();
  const Endpoints endpoints = reachable(bound_);
  std::vector<std::string> commands;
  commands.reserve(endpoints.rdma.size() + endpoints.tcp.size());
  for (const transport::Address& address : endpoints.rdma) {
    commands.push_back(mount_command("rdma", address, mount_port));
  }
  for (const transport::Address& address : endpoints.tcp) {
    commands.push_back(mount_command("tcp", address, mount_port));
  }
  return commands;
}

}  // namespace casement::cli
