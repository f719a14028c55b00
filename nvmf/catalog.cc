#include "nvmf/catalog.h"

#include <algorithm>
#include <ctime>

#include "core/log.h"

namespace casement::nvmf {
namespace {

using DisksByName = std::map<std::filesystem::path, std::shared_ptr<Namespace>>;

DisksByName disks_of(const std::vector<Subsystem*>& subsystems) {
  DisksByName disks;
  for (const Subsystem* subsystem : subsystems) {
    for (const auto& [nsid, disk] : subsystem->namespaces()) disks.emplace(disk->name, disk);
  }
  return disks;
}

Result<std::shared_ptr<Namespace>> find_or_open(const DisksByName& served, store::State& state,
                                                store::Files& files,
                                                const NamespaceOptions& options) {
  const auto found = served.find(Namespace::lasting_name(options.path));
  if (found == served.end()) return Namespace::open(state, files, options);
  const NamespaceOptions& old = found->second->options;
  if (old.block_bytes == options.block_bytes && old.volume.read_only == options.volume.read_only &&
      old.volume.direct == options.volume.direct) {
    return found->second;
  }
  return fail(EBUSY, fmt::format("{} is being served with another block size, read-only or direct "
                                 "setting; restart the server to change those",
                                 options.path.native()));
}

// Linux refuses a disk whose UUID it has seen in another subsystem, so this spans them all.
Result<> check_distinct(const std::vector<const Namespace*>& others, const Namespace& disk,
                        const NamespaceOptions& named) {
  for (const Namespace* other : others) {
    if (other->volume->is_same_as(*disk.volume)) {
      return fail(EEXIST, fmt::format("{} and {} are the same disk; name it once",
                                      other->options.path.native(), named.path.native()));
    }
  }
  return {};
}

Result<> check_names_and_count(const std::vector<SubsystemOptions>& wanted,
                               std::string_view default_nqn) {
  std::set<std::string_view> taken{kDiscoveryNqn};
  size_t namespaces = 0;
  for (const SubsystemOptions& options : wanted) {
    const std::string_view nqn = options.nqn.empty() ? default_nqn : options.nqn;
    if (!taken.insert(nqn).second) {
      return fail(EEXIST, fmt::format("two subsystems are named {}; give each its own NQN", nqn));
    }
    namespaces += options.namespaces.size();
  }
  if (namespaces <= kMaxNamespaces) return {};
  return fail(E2BIG, fmt::format("a server has at most {} namespaces; start another for the rest",
                                 kMaxNamespaces));
}

}  // namespace

Catalog::Catalog(std::function<void()> rules_changed)
    : rules_changed_(std::move(rules_changed)),
      listing_{.generation = static_cast<uint64_t>(std::time(nullptr))} {}

Result<Catalog::Plan> Catalog::prepare(store::State& state, store::Files& files,
                                       const std::vector<SubsystemOptions>& wanted) {
  const auto identity = subsystem_identity(state);
  TRY(identity);
  TRY(check_names_and_count(wanted, identity->nqn));
  const DisksByName served = disks_of(listing().subsystems);
  std::vector<const Namespace*> planned;
  Plan plan{.serial = identity->serial};
  for (const SubsystemOptions& options : wanted) {
    Plan::Entry& entry = plan.subsystems.emplace_back();
    entry.nqn = options.nqn.empty() ? identity->nqn : options.nqn;
    entry.access = {options.allow, options.allowed_hosts};
    for (const NamespaceOptions& named : options.namespaces) {
      const auto disk = find_or_open(served, state, files, named);
      TRY(disk);
      TRY(check_distinct(planned, **disk, named));
      planned.push_back(disk->get());
      entry.namespaces.emplace((*disk)->identity.id, *disk);
    }
  }
  return plan;
}

void Catalog::commit(const Plan& plan) {
  std::unique_lock lock(mutex_);
  const std::vector<Subsystem*> before = std::exchange(listing_.subsystems, {});
  Access to_discovery;
  for (const Plan::Entry& entry : plan.subsystems) {
    Subsystem& subsystem = subsystem_named(entry.nqn, plan.serial);
    for (const auto& [nsid, disk] : entry.namespaces) {
      if (subsystem.find_namespace(nsid) != nullptr) continue;
      log::info("namespace {} is {}, with {} blocks of {} bytes", nsid, disk->options.path.native(),
                disk->blocks.load(), disk->options.block_bytes);
    }
    subsystem.set_access(entry.access);
    subsystem.set_namespaces(entry.namespaces);
    listing_.subsystems.push_back(&subsystem);
    std::ranges::copy(entry.access.subnets, std::back_inserter(to_discovery.subnets));
  }
  for (Subsystem* subsystem : before) {
    if (std::ranges::count(listing_.subsystems, subsystem) > 0) continue;
    subsystem->set_access({});
    subsystem->set_namespaces({});
  }
  discovery_ = &subsystem_named(kDiscoveryNqn, plan.serial);
  discovery_->set_access(std::move(to_discovery));
  announce();
  lock.unlock();
  rules_changed_();
}

Subsystem& Catalog::subsystem_named(std::string_view nqn, const std::string& serial) {
  const std::string name(nqn);
  return subsystems_.try_emplace(name, SubsystemIdentity{name, serial}).first->second;
}

void Catalog::announce() {
  ++listing_.generation;
  if (discovery_ == nullptr) return;
  for (const auto& controller : discovery_->controllers()) controller->note_discovery_changed();
}

std::vector<std::string> Catalog::names() {
  std::vector<std::string> all;
  for (const Subsystem* subsystem : listing().subsystems) all.push_back(subsystem->identity.nqn);
  return all;
}

std::vector<ControllerReport> Catalog::controllers() {
  const std::scoped_lock lock(mutex_);
  std::vector<ControllerReport> reports;
  for (auto& [nqn, subsystem] : subsystems_) {
    for (const auto& controller : subsystem.controllers()) {
      const Association& host = controller->association;
      reports.push_back({nqn, controller->id, host.host_nqn, host.address,
                         host.capabilities.transport, controller->io_queues()});
    }
  }
  return reports;
}

Subsystem* Catalog::find(std::string_view nqn) {
  const std::scoped_lock lock(mutex_);
  if (nqn == kDiscoveryNqn) return discovery_;
  for (Subsystem* subsystem : listing_.subsystems) {
    if (subsystem->identity.nqn == nqn) return subsystem;
  }
  return nullptr;
}

bool Catalog::admits(const transport::Address& remote) {
  Subsystem* discovery = find(kDiscoveryNqn);
  return discovery != nullptr && discovery->access()->admits(remote);
}

Catalog::Listing Catalog::listing() {
  const std::scoped_lock lock(mutex_);
  return listing_;
}

// A listener that comes back, with its device, is the same port.
void Catalog::add_port(const Port& port) {
  const std::scoped_lock lock(mutex_);
  const auto same = [&port](const Port& other) {
    return other.transport == port.transport && other.address.text() == port.address.text();
  };
  if (std::ranges::any_of(listing_.ports, same)) return;
  listing_.ports.push_back(port);
  announce();
}

}  // namespace casement::nvmf
