#include "nvmf/subsystem.h"

#include <sodium.h>

#include <algorithm>
#include <ctime>

#include "core/log.h"
#include "core/workers.h"

namespace casement::nvmf {
namespace {

constexpr uint32_t kHighestControllerId = 0xffef;

}  // namespace

// Ids start anywhere, because Linux refuses one that it remembers from before a restart.
Subsystem::Subsystem(SubsystemIdentity identity, std::vector<std::string> allowed_hosts)
    : identity(std::move(identity)),
      generation(static_cast<uint64_t>(std::time(nullptr))),
      allowed_hosts_(std::move(allowed_hosts)),
      last_id_(randombytes_uniform(kHighestControllerId)) {}

Result<> Subsystem::add(std::unique_ptr<Namespace> added) {
  if (namespaces_.size() == kMaxNamespaces) {
    return fail(E2BIG, fmt::format("a server has at most {} namespaces; start another for the rest",
                                   kMaxNamespaces));
  }
  for (const auto& [nsid, other] : namespaces_) {
    if (other->volume->is_same_as(*added->volume)) {
      return fail(EEXIST, fmt::format("{} and {} are the same disk; name it once",
                                      other->options.path.native(), added->options.path.native()));
    }
  }
  const uint32_t nsid = added->identity.id;
  namespaces_.emplace(nsid, std::move(added));
  return {};
}

Namespace* Subsystem::find_namespace(uint32_t nsid) const {
  const auto found = namespaces_.find(nsid);
  return found == namespaces_.end() ? nullptr : found->second.get();
}

uint32_t Subsystem::highest_nsid() const {
  return std::max(kMaxNamespaces, namespaces_.empty() ? 0 : namespaces_.rbegin()->first);
}

Task<> Subsystem::refresh_sizes() {
  co_await offload([this] {
    for (const auto& [nsid, disk] : namespaces_) {
      const auto size = disk->volume->size();
      if (!size) continue;
      const uint64_t blocks = *size / disk->options.block_bytes;
      if (disk->blocks.exchange(blocks) == blocks) continue;
      log::info("{} now has {} bytes", disk->options.path.native(), *size);
      const std::scoped_lock lock(mutex_);
      for (const auto& [id, controller] : controllers_) {
        if (!controller->association.discovery) controller->note_changed(nsid);
      }
    }
  });
}

bool Subsystem::allows(std::string_view host_nqn) const {
  return allowed_hosts_.empty() || std::ranges::count(allowed_hosts_, host_nqn) > 0;
}

void Subsystem::add_port(const Port& port) {
  const std::scoped_lock lock(mutex_);
  ports_.push_back(port);
}

std::vector<Port> Subsystem::ports() {
  const std::scoped_lock lock(mutex_);
  return ports_;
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
