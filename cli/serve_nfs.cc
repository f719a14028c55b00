#include "cli/serve_nfs.h"

#include <fmt/core.h>

namespace casement::cli {
namespace {

nfsd::ExportOptions export_options(const ServeOptions& options,
                                   const std::vector<transport::Subnet>& allowed) {
  nfsd::ExportOptions result{.squash_root = !options.no_root_squash};
  for (const transport::Subnet& subnet : allowed) result.allowed_clients.push_back(subnet.text());
  return result;
}

std::string mount_command(std::string_view protocol, const transport::Address& address) {
  return fmt::format("mount -t nfs -o vers=4.2,proto={0}{1},port={2} {4}{3}:/{4} /mnt", protocol,
                     address.is_ipv6() ? "6" : "", address.port(), address.bracketed_host(),
                     address.is_ipv6() ? "'" : "");
}

}  // namespace

NfsService::NfsService(const ServeOptions& options, const std::vector<transport::Subnet>& allowed,
                       store::Tree& tree, store::State& state, transport::Lanes& lanes)
    : options_(options),
      export_{tree, export_options(options, allowed)},
      nfs4_(export_, state, locks_, grace_, {.lease = std::chrono::seconds(options.lease_seconds)}),
      nlm_(export_, state.database(), locks_, grace_, nlm_options()),
      server_(lanes, programs(),
              {.allow = allowed, .reserved_ports_only = geteuid() == 0 && !options.insecure}) {}

NfsService::~NfsService() {
  listing_.withdraw();
  block_on(server_.drain());
  block_on(nlm_.stop());
}

nfsd::nlm::Options NfsService::nlm_options() const {
  const Clock::duration lease = std::chrono::seconds(options_.lease_seconds);
  return {.reclaim_time = lease,
          .sweep_period = lease / 4,
          .find_port = [this](transport::Address host, uint32_t program, uint32_t version) {
            return find_client_port(host, program, version, bound_.tcp.front().port());
          }};
}

Result<> NfsService::listen(const Addresses& hosts) {
  TRY(nfs4_.start());
  TRY(nlm_.load());
  auto tcp = listen_on_each(hosts, options_.nfs_port,
                            [this](const auto& address) { return server_.listen_tcp(address); });
  if (!tcp) return blame("--nfs-port", tcp.error());
  if (tcp->empty()) return fail(ENODEV, "no address to listen on; check --listen");
  auto rdma = listen_on_each(hosts, options_.rdma_port,
                             [this](const auto& address) { return server_.listen_rdma(address); });
  if (!rdma) return blame("--rdma-port", rdma.error());
  bound_ = {*tcp, *rdma};
  if (!options_.no_rpcbind) listing_.publish(programs(), bound_.tcp);
  nlm_.start();
  return {};
}

std::string NfsService::ports() const {
  std::string text = fmt::format("nfs-port={}", bound_.tcp.front().port());
  if (!bound_.rdma.empty()) text += fmt::format(" rdma-port={}", bound_.rdma.front().port());
  return text;
}

std::vector<std::string> NfsService::mount_commands() const {
  const Endpoints endpoints = reachable(bound_);
  std::vector<std::string> commands;
  commands.reserve(endpoints.rdma.size() + endpoints.tcp.size());
  for (const transport::Address& address : endpoints.rdma) {
    commands.push_back(mount_command("rdma", address));
  }
  for (const transport::Address& address : endpoints.tcp) {
    commands.push_back(mount_command("tcp", address));
  }
  return commands;
}

}  // namespace casement::cli
