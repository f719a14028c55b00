#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "rpc/program.h"
#include "store/tree.h"

namespace casement::nfsd {

struct Rules {
  std::vector<transport::Subnet> allow;  // none withdraws the export
  bool read_only = false;
  bool squash_root = true;
  // Refuse TCP callers whose source port is above 1023. RDMA ports carry no such meaning.
  bool reserved_ports_only = false;
};

class Exported;

// The terms on which one call may use an export.
struct Admission {
  explicit operator bool() const { return exported != nullptr; }

  const Exported* exported = nullptr;
  bool squash_root = true;
};

// The names in a path, without "." and empty ones.
std::vector<std::string> names_in(const std::filesystem::path& path);

// One export. Any thread may read it.
class Exported : Pinned {
 public:
  static constexpr uint64_t kRootId = 1;

  Exported(store::Tree& tree, const std::string& name);

  const Rules& rules() const { return *rules_.load(std::memory_order_acquire); }
  Admission admit(const rpc::Peer& peer) const;
  // The same for a peer that has asked for this very export, so a refusal is logged.
  Admission admit_or_complain(const rpc::Peer& peer) const;

  store::Tree& tree;
  const std::vector<std::string> names;  // of its path for clients; none for "/"
  const std::string name;
  // For each directory from "/" to the export, a number that depends only on its path.
  const std::vector<uint64_t> path_ids;

 private:
  friend class Exports;

  std::atomic<const Rules*> rules_ = nullptr;
  std::list<Rules> history_;  // a call may still be reading any of them
};

// What every version of NFS serves. One thread at a time may change it, while any number read it
// without a lock. A change binds every call that begins afterwards.
class Exports : Pinned {
 public:
  static constexpr size_t kMaxExports = 256;

  struct Place {
    std::string name;
    std::filesystem::path directory;  // its real path
  };
  // Whether the last can be served beside those before it. It blocks, and changes nothing.
  static Result<> check(std::span<const Place> places);

  // The trees share `change_counts`: see store::Tree::limit_change_counts.
  explicit Exports(size_t change_counts = store::kDefaultChangeCounts)
      : change_counts_(change_counts) {}

  // Blocks. The tree must outlive every call, and is read-only from now on as the rules say.
  Result<> add(store::Tree& tree, const std::string& name, Rules rules);
  // Of a tree that has been added.
  void set_rules(const store::Tree& tree, Rules rules);

  std::span<const std::unique_ptr<Exported>> all() const {
    return std::span(exports_).first(count_.load(std::memory_order_acquire));
  }
  // The export named "/", which has no others beside it, or null.
  const Exported* at_root() const;
  // For the export that a handle claims to be of; its tree checks the claim. ESTALE if there is
  // none that admits the peer, or store::kBadHandle.
  Result<Admission> admit(const rpc::Peer& peer, ConstBytes handle) const;
  // When an export or a rule last changed, in microseconds since 1970. It grows with each change.
  uint64_t changed() const { return changed_; }

 private:
  void publish(Exported& exported, Rules rules);
  void note_change();

  const size_t change_counts_;
  std::array<uint32_t, kMaxExports> tags_{};
  std::array<std::unique_ptr<Exported>, kMaxExports> exports_;
  std::atomic<size_t> count_ = 0;
  std::atomic<uint64_t> changed_ = 0;
};

}  // namespace casement::nfsd
