#pragma once

#include <deque>
#include <vector>

#include "nvmf/controller.h"
#include "nvmf/namespace.h"
#include "transport/address.h"

namespace casement::nvmf {

// Who may use a subsystem.
struct Access {
  bool admits(const transport::Address& remote) const;
  bool admits(std::string_view host_nqn) const;

  std::vector<transport::Subnet> subnets;
  std::vector<std::string> hosts;  // with none, any
};

// The namespaces, and the controllers through which hosts reach them. Any loop may use it.
class Subsystem : Pinned {
 public:
  using Namespaces = std::map<uint32_t, std::shared_ptr<Namespace>>;

  explicit Subsystem(SubsystemIdentity identity);

  // Tells the hosts which namespaces came or went.
  void set_namespaces(const Namespaces& wanted);
  // As they are now. The result stays valid, and the same, for the subsystem's life.
  const Namespaces& namespaces() const { return *namespaces_.load(std::memory_order_acquire); }
  Namespace* find_namespace(uint32_t nsid) const;
  // The highest id that counts as valid, whether or not a namespace has it.
  uint32_t highest_nsid() const;
  // Looks at the size of each volume, and tells the hosts of any change.
  Task<> refresh_sizes();

  void set_access(Access access);
  std::shared_ptr<const Access> access();
  bool admits(const transport::Address& remote, std::string_view host_nqn);

  // Waits until the host's closed controllers have no command left, so that a write from before a
  // reconnection cannot land on top of one from after it.
  Task<std::shared_ptr<Controller>> create_controller(const Association& association);
  std::shared_ptr<Controller> find_controller(uint16_t id);
  std::vector<std::shared_ptr<Controller>> controllers();
  // Closes the controller's I/O queues, and returns when they are gone.
  Task<> remove_controller(Controller& controller);

  const SubsystemIdentity identity;

 private:
  std::mutex mutex_;
  // Commands take no lock and count no references, so each set that was ever served is kept.
  std::deque<Namespaces> generations_{1};
  std::atomic<const Namespaces*> namespaces_ = &generations_.back();
  std::shared_ptr<const Access> access_ = std::make_shared<Access>();
  std::map<uint16_t, std::shared_ptr<Controller>> controllers_;
  uint32_t last_id_;
  std::multiset<std::string> hosts_draining_;
  SharedCondition drained_;
};

}  // namespace casement::nvmf
