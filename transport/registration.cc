#include "transport/registration.h"

#include <fmt/core.h>

#include "transport/indirect_keys.h"
#include "transport/slots.h"

namespace casement::transport {
namespace {

unsigned remote_access(Registration::Access access) {
  return access == Registration::Access::kRead ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

// mw and mw1: windows onto one region that has no remote access of its own.
class Windows final : public Registration {
 public:
  Windows(QueuePair& queues, Region parent, ibv_mw_type type)
      : queues_(queues), parent_(std::move(parent)), type_(type) {}

  Result<Grant> expose(ConstBytes bytes, Access access) override {
    const size_t index = windows_.take();
    auto& window = windows_[index];
    if (!window) window.reset(ibv_alloc_mw(queues_.device().domain(), type_));
    if (!window) {
      auto failure = verb_failure(queues_.device(), "allocate a memory window");
      windows_.release(index);
      return failure;
    }
    return Grant{queues_.bind(window.get(), {parent_.get(), address_of(bytes), bytes.size(),
                                             remote_access(access)}),
                 index};
  }

  void revoke(const Grant& grant) override {
    ibv_mw* window = windows_[grant.index].get();
    if (window == nullptr) return;
    if (type_ == IBV_MW_TYPE_1) {
      // rxe and mlx4 follow the region's pointer even at length zero.
      queues_.bind(window, {parent_.get(), reinterpret_cast<uintptr_t>(parent_.get()->addr), 0, 0});
    } else if (!grant.invalidated_by_peer) {
      queues_.invalidate(grant.key);
    }
    windows_.release(grant.index);
  }

  void revoke_all() override { windows_.empty_all(); }
  bool peer_may_invalidate() const override { return type_ == IBV_MW_TYPE_2; }

 private:
  QueuePair& queues_;
  Region parent_;
  ibv_mw_type type_;
  Slots<Owned<ibv_mw, ibv_dealloc_mw>> windows_;
};

// frmr, in its portable form: verbs have no fast-register request, so each chunk gets a region.
class RegionPerCall final : public Registration {
 public:
  explicit RegionPerCall(const Device& device) : device_(device) {}

  Result<Grant> expose(ConstBytes bytes, Access access) override {
    const unsigned local = access == Access::kWrite ? IBV_ACCESS_LOCAL_WRITE : 0;
    auto region = Region::create(device_, bytes, local | remote_access(access));
    TRY(region);
    const Grant grant{region->remote_key(), regions_.take()};
    regions_[grant.index] = std::move(*region);
    return grant;
  }

  void revoke(const Grant& grant) override {
    regions_[grant.index] = {};
    regions_.release(grant.index);
  }

  void revoke_all() override { regions_.empty_all(); }

 private:
  const Device& device_;
  Slots<Region> regions_;
};

// global: one key for all of the connection's memory, for as long as it is open.
class GlobalKey final : public Registration {
 public:
  explicit GlobalKey(Region region) : region_(std::move(region)) {}

  Result<Grant> expose(ConstBytes /*bytes*/, Access /*access*/) override {
    return Grant{region_.remote_key()};
  }
  void revoke(const Grant& /*grant*/) override {}
  void revoke_all() override { region_ = {}; }

 private:
  Region region_;
};

}  // namespace

Result<Strategy> choose_strategy(Strategy wanted, const Device& device) {
  Strategy best = Strategy::kFrmr;
  if (device.has_type1_windows()) best = Strategy::kWindowType1;
  if (device.has_type2_windows()) best = Strategy::kWindow;
  const auto lacks = [&](std::string_view capability) {
    return fail(EOPNOTSUPP, fmt::format("{} lacks {}, which reg={} needs; use reg={} or reg=auto",
                                        device.name(), capability, name_of(wanted), name_of(best)));
  };
  if (wanted == Strategy::kWindow && !device.has_type2_windows()) {
    return lacks("type 2 memory windows (MEM_WINDOW_TYPE_2A or 2B)");
  }
  if (wanted == Strategy::kWindowType1 && !device.has_type1_windows()) {
    return lacks("type 1 memory windows (MEM_WINDOW)");
  }
  return wanted == Strategy::kAuto ? best : wanted;
}

Result<std::unique_ptr<Registration>> Registration::create(Strategy strategy, QueuePair& queues,
                                                           Bytes memory) {
  if (strategy == Strategy::kFrmr && queues.has_indirect_keys())
    return make_indirect_keys(queues, memory);
  if (strategy == Strategy::kFrmr) return std::make_unique<RegionPerCall>(queues.device());
  const bool global = strategy == Strategy::kGlobal;
  const unsigned access =
      global ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_MW_BIND;
  auto region = Region::create(queues.device(), memory, IBV_ACCESS_LOCAL_WRITE | access);
  TRY(region);
  if (global) return std::make_unique<GlobalKey>(std::move(*region));
  return std::make_unique<Windows>(queues, std::move(*region),
                                   strategy == Strategy::kWindow ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1);
}

}  // namespace casement::transport
