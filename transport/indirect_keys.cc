#include "transport/indirect_keys.h"

#include "transport/mlx5.h"
#include "transport/slots.h"

namespace casement::transport {
namespace {

// Keys that a work request points at part of one region, which has no remote access of its own.
class IndirectKeys final : public Registration {
 public:
  IndirectKeys(QueuePair& queues, Region parent) : queues_(queues), parent_(std::move(parent)) {}

  Result<Grant> expose(ConstBytes bytes, Access access) override {
    const size_t index = keys_.take();
    mlx5::Key& key = keys_[index];
    if (!key) key = mlx5::create_key(queues_.device());
    if (!key) {
      auto failure = verb_failure(queues_.device(), "create an indirect key");
      keys_.release(index);
      return failure;
    }
    const unsigned rights = access == Access::kRead
                                ? unsigned{IBV_ACCESS_REMOTE_READ}
                                : unsigned{IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE};
    return Grant{.key = queues_.map(*key, bytes, parent_.local_key(), rights),
                 .index = index,
                 .base = address_of(bytes)};
  }

  void revoke(const Grant& grant) override {
    if (!keys_[grant.index]) return;
    if (!grant.invalidated_by_peer) queues_.invalidate(grant.key);
    keys_.release(grant.index);
  }

  void revoke_all() override { keys_.empty_all(); }
  bool peer_may_invalidate() const override { return true; }

 private:
  QueuePair& queues_;
  Region parent_;
  Slots<mlx5::Key> keys_;
};

}  // namespace

Result<std::unique_ptr<Registration>> make_indirect_keys(QueuePair& queues, Bytes memory) {
  auto region = Region::create(queues.device(), memory, IBV_ACCESS_LOCAL_WRITE);
  TRY(region);
  return std::make_unique<IndirectKeys>(queues, std::move(*region));
}

}  // namespace casement::transport
