#include "cli/serve_nvme.h"

#include <algorithm>
#include <cctype>

#include "core/log.h"

namespace casement::cli {
namespace {

// These characters mean nothing to a shell, nor to the list of options that nvme-cli hands Linux.
Result<> check_nqn(std::string_view flag, std::string_view nqn) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view(".:-_@/+").contains(char(letter));
  };
  if (nqn.starts_with("nqn.") && nqn.size() <= nvmf::kMaxNqnBytes && nqn != nvmf::kDiscoveryNqn &&
      std::ranges::all_of(nqn, is_plain)) {
    return {};
  }
  return fail(EINVAL, fmt::format("{}: cannot use '{}'; write a name such as "
                                  "nqn.2026-01.org.example:one, of at most {} letters, digits and "
                                  ".:-_@/+",
                                  flag, nqn, nvmf::kMaxNqnBytes));
}

}  // namespace

Result<std::unique_ptr<NvmeService>> NvmeService::open(
    const ServeOptions& options, const std::vector<transport::Subnet>& allowed, store::State& state,
    store::Files& files, transport::Lanes& lanes) {
  auto identity = nvmf::subsystem_identity(state);
  TRY(identity);
  if (!options.nqn.empty()) identity->nqn = options.nqn;
  TRY(check_nqn("--nqn", identity->nqn));
  for (const std::string& host : options.allowed_hosts) TRY(check_nqn("--allow-host", host));

  auto service = std::make_unique<NvmeService>(options, allowed, *identity, lanes);
  for (const NamespaceArgument& wanted : options.namespaces) {
    auto disk = nvmf::Namespace::open(
        state, files,
        {wanted.path, wanted.size, options.block_bytes, {options.read_only, options.direct}});
    TRY(disk);
    TRY(service->subsystem_.add(std::move(*disk)));
  }
  for (const auto& [nsid, disk] : service->subsystem_.namespaces()) {
    log::info("namespace {} is {}, with {} blocks of {} bytes", nsid, disk->options.path.native(),
              disk->blocks.load(), options.block_bytes);
  }
  return service;
}

NvmeService::NvmeService(const ServeOptions& options, const std::vector<transport::Subnet>& allowed,
                         nvmf::SubsystemIdentity identity, transport::Lanes& lanes)
    : port_(options.nvme_port),
      subsystem_(std::move(identity), options.allowed_hosts),
      target_(lanes, subsystem_, {.allow = allowed}) {}

NvmeService::~NvmeService() { block_on(target_.drain()); }

Result<> NvmeService::listen(const Addresses& hosts) {
  auto tcp = listen_on_each(hosts, port_,
                            [this](const auto& address) { return target_.listen_tcp(address); });
  if (!tcp) return blame("--nvme-port", tcp.error());
  if (tcp->empty()) return fail(ENODEV, "no address to listen on; check --listen");
  port_ = tcp->front().port();
  auto rdma = listen_on_each(hosts, port_,
                             [this](const auto& address) { return target_.listen_rdma(address); });
  if (!rdma) return blame("--nvme-port", rdma.error());
  bound_ = {*tcp, *rdma};
  return {};
}

std::string NvmeService::ports() const { return fmt::format("nvme-port={}", port_); }

std::vector<std::string> NvmeService::connect_commands() const {
  const Endpoints endpoints = reachable(bound_);
  std::vector<std::string> commands;
  const auto add = [&](std::string_view protocol, const Addresses& addresses) {
    for (const transport::Address& address : addresses) {
      commands.push_back(fmt::format("nvme connect -t {} -a {} -s {} -n {}", protocol,
                                     address.host_text(), port_, subsystem_.identity.nqn));
    }
  };
  add("rdma", endpoints.rdma);
  add("tcp", endpoints.tcp);
  return commands;
}

}  // namespace casement::cli
