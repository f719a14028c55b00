#pragma once

#include <functional>

#include "nvmf/subsystem.h"

namespace casement::nvmf {

struct SubsystemOptions {
  std::string nqn;  // empty for the one in the state directory
  std::vector<transport::Subnet> allow;
  std::vector<std::string> allowed_hosts;  // with none, any
  std::vector<NamespaceOptions> namespaces;
};

// Somewhere that the target listens.
struct Port {
  Transport transport;
  transport::Address address;
};

struct ControllerReport {
  std::string subsystem_nqn;
  uint16_t id = 0;
  std::string host_nqn;
  transport::Address address;
  Transport transport{};
  size_t io_queues = 0;
};

// What a target offers, and where. Any thread may use it. A subsystem lives as long as the catalog,
// even once it is withdrawn.
class Catalog : Pinned {
 public:
  struct Plan {
    struct Entry {
      std::string nqn;
      Access access;
      Subsystem::Namespaces namespaces;
    };
    std::string serial;
    std::vector<Entry> subsystems;
  };
  // The contents of the discovery log, before it is narrowed to one host.
  struct Listing {
    uint64_t generation = 0;
    std::vector<Subsystem*> subsystems;
    std::vector<Port> ports;
  };

  // Each commit ends with a call to `rules_changed`.
  explicit Catalog(std::function<void()> rules_changed);

  // Blocks to open, or create, the disks that are not served yet. What is served does not change.
  Result<Plan> prepare(store::State& state, store::Files& files,
                       const std::vector<SubsystemOptions>& wanted);
  // Serves exactly what the latest plan holds.
  void commit(const Plan& plan);

  // In the plan's order.
  std::vector<std::string> names();
  std::vector<ControllerReport> controllers();

  // Finds the discovery subsystem too.
  Subsystem* find(std::string_view nqn);
  // Whether any subsystem admits that address.
  bool admits(const transport::Address& remote);
  Listing listing();
  void add_port(const Port& port);

 private:
  Subsystem& subsystem_named(std::string_view nqn, const std::string& serial);
  void announce();

  const std::function<void()> rules_changed_;
  std::mutex mutex_;
  std::map<std::string, Subsystem, std::less<>> subsystems_;
  Subsystem* discovery_ = nullptr;
  Listing listing_;
};

}  // namespace casement::nvmf
