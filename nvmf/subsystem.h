#pragma once

#include <vector>

#include "nvmf/controller.h"
#include "nvmf/namespace.h"
#include "transport/address.h"

namespace casement::nvmf {

// Somewhere that the target listens.
struct Port {
  Transport transport;
  transport::Address address;
};

// The namespaces, and the controllers through which hosts reach them. Any loop may use it.
class Subsystem : Pinned {
 public:
  using Namespaces = std::map<uint32_t, std::unique_ptr<Namespace>>;

  // With no `allowed_hosts`, every host is allowed.
  Subsystem(SubsystemIdentity identity, std::vector<std::string> allowed_hosts);

  // Only before serving begins.
  Result<> add(std::unique_ptr<Namespace> added);
  const Namespaces& namespaces() const { return namespaces_; }
  Namespace* find_namespace(uint32_t nsid) const;
  // The highest id that counts as valid, whether or not a namespace has it.
  uint32_t highest_nsid() const;
  // Looks at the size of each volume, and tells the hosts of any change.
  Task<> refresh_sizes();

  bool allows(std::string_view host_nqn) const;
  void add_port(const Port& port);
  std::vector<Port> ports();

  // Waits until the host's closed controllers have no command left, so that a write from before a
  // reconnection cannot land on top of one from after it.
  Task<std::shared_ptr<Controller>> create_controller(const Association& association);
  std::shared_ptr<Controller> find_controller(uint16_t id);
  // Closes the controller's I/O queues, and returns when they are gone.
  Task<> remove_controller(Controller& controller);

  const SubsystemIdentity identity;
  // Of the discovery log, which changes only from one start to the next.
  const uint64_t generation;

 private:
  const std::vector<std::string> allowed_hosts_;
  Namespaces namespaces_;

  std::mutex mutex_;
  std::vector<Port> ports_;
  std::map<uint16_t, std::shared_ptr<Controller>> controllers_;
  uint32_t last_id_;
  std::multiset<std::string> hosts_draining_;
  SharedCondition drained_;
};

}  // namespace casement::nvmf
