#include "nvmf/subsystem.h"

#include <sodium.h>

#include <algorithm>
#include <iterator>

#include "core/log.h"
#include "core/workers.h"

namespace casement::nvmf {
namespace {

constexpr uint32_t kHighestControllerId = 0xffef;

}  // namespace

bool Access::admits(const transport::Address& remote) const {
  return std::ranges::any_of(subnets, [&](const auto& subnet) { return subnet.contains(remote); });
}

bool Access::admits(std::string_view host_nqn) const {
  return hosts.empty() || std::ranges::count(hosts, host_nqn) > 0;
}

// Ids start anywhere, because Linux refuses one that it remembers from before a restart.
Subsystem::Subsystem(SubsystemIdentity identity)
    : identity(std::move(identity)), last_id_(randombytes_uniform(kHighestControllerId)) {}

void Subsystem::set_namespaces(const Namespaces& wanted) {
  const std::scoped_lock lock(mutex_);
  Namespaces changed;
  std::ranges::set_symmetric_difference(namespaces(), wanted,
                                        std::inserter(changed, changed.end()));
  if (changed.empty()) return;
  namespaces_ = &generations_.emplace_back(wanted);
  for (const auto& [nsid, disk] : changed) {
    for (const auto& [id, controller] : controllers_) controller->note_changed(nsid);
  }
}

Namespace* Subsystem::find_namespace(uint32_t nsid) const {
  const Namespaces& all = namespaces();
  const auto found = all.find(nsid);
  return found == all.end() ? nullptr : found->second.get();
}

uint32_t Subsystem::highest_nsid() const {
  const Namespaces& all = namespaces();
  return std::max(kMaxNamespaces, all.empty() ? 0 : all.rbegin()->first);
}

Task<> Subsystem::refresh_sizes() {
  co_await offload([this] {
    for (const auto& [nsid, disk] : namespaces()) {
      const auto size = disk->volume->size();
      if (!size) continue;
      const uint64_t blocks = *size / disk->options.block_bytes;
      if (disk->blocks.exchange(blocks) == blocks) continue;
      log::info("{} now has {} bytes", disk->options.path.native(), *size);
      for (const auto& controller : controllers()) controller->note_changed(nsid);
    }
  });
}

void Subsystem::set_access(Access access) {
  const std::scoped_lock lock(mutex_);
  access_ = std::make_shared<Access>(std::move(access));
}

std::shared_ptr<const Access> Subsystem::access() {
  const std::scoped_lock lock(mutex_);
  return access_;
}

bool Subsystem::admits(const transport::Address& remote, std::string_view host_nqn) {
  const auto rules = access();
  return rules->admits(remote) && rules->admits(host_nqn);
}

std::vector<std::shared_ptr<Controller>> Subsystem::controllers() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<Controller>> all;
  all.reserve(controllers_.size());
  for (const auto& [id, controller] : controllers_) all.push_back(controller);
  return all;
}

Task<std::shared_ptr<Controller>> Subsystem::create_controller(const Association& association) {
  std::unique_lock lock(mutex_);
  while (hosts_draining_.contains(association.host_nqn)) {
    co_await drained_.wait(lock);  // NOLINT(cppcoreguidelines-no-suspend-with-lock): it is released
  }
  // The bound on queues leaves most ids free.
  uint16_t id = 0;
  while (id == 0 || controllers_.contains(id)) {
    last_id_ = (last_id_ % kHighestControllerId) + 1;
    id = static_cast<uint16_t>(last_id_);
  }
  co_return controllers_[id] = std::make_shared<Controller>(id, association);
}

std::shared_ptr<Controller> Subsystem::find_controller(uint16_t id) {
  const std::scoped_lock lock(mutex_);
  const auto found = controllers_.find(id);
  return found == controllers_.end() ? nullptr : found->second;
}

Task<> Subsystem::remove_controller(Controller& controller) {
  std::multiset<std::string>::iterator draining;
  {
    const std::scoped_lock lock(mutex_);
    controllers_.erase(controller.id);
    draining = hosts_draining_.insert(controller.association.host_nqn);
  }
  controller.end();
  co_await controller.drained();
  const std::scoped_lock lock(mutex_);
  hosts_draining_.erase(draining);
  drained_.notify_all();
}

}  // namespace casement::nvmf
