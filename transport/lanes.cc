#include "transport/lanes.h"

#include <algorithm>

#include "transport/endpoint.h"
#include "transport/region.h"

namespace casement::transport {
namespace {

constexpr size_t kSmallestPool = BufferPool::size_to_hold(Lanes::kLargestBuffer);

}  // namespace

Lane::Lane(Loop& loop, size_t pool_bytes)
    : loop(loop), inbound(pool_bytes), outbound(pool_bytes), sends(pool_bytes / 8) {}

Lane::~Lane() = default;

size_t Lane::share_bytes() const {
  return std::max(inbound.arena().size() / 4, Lanes::kLargestBuffer);
}

bool Lane::congested() const {
  return inbound.has_waiters() || outbound.has_waiters() || sends.has_waiters();
}

uint32_t Lane::key_for(ConstBytes bytes) const {
  const auto holds = [bytes](const Region& region) { return region.holds(bytes); };
  const auto found = std::ranges::find_if(regions_, holds);
  return regions_.at(static_cast<size_t>(found - regions_.begin())).local_key();
}

Result<> Lane::register_with(const std::shared_ptr<Device>& device) {
  device_ = device;
  for (const BufferPool* pool : {&sends, &outbound, &inbound}) {
    unsigned access = pool == &inbound ? IBV_ACCESS_LOCAL_WRITE : 0;
    // On iWARP the data of an RDMA Read arrives as the peer's write.
    if (pool == &inbound && device->is_iwarp()) access |= IBV_ACCESS_REMOTE_WRITE;
    auto region = Region::create(*device, pool->arena(), access);
    TRY(region);
    regions_.push_back(std::move(*region));
  }
  return {};
}

Lanes::Lanes(unsigned threads, size_t pool_bytes)
    : pool_bytes_(std::max(pool_bytes, kSmallestPool)) {
  std::generate_n(std::back_inserter(threads_), threads,
                  [] { return std::make_unique<LoopThread>(); });
}

Lanes::~Lanes() = default;

Loop& Lanes::loop_for_next_lane(const Rotation& rotation) const {
  return threads_[rotation.lanes.size()]->loop();
}

Lane& Lanes::next_for_tcp() {
  Rotation& rotation = rotations_[nullptr];
  if (rotation.lanes.size() == threads_.size()) return rotation.next();
  return *rotation.lanes.emplace_back(
      std::make_unique<Lane>(loop_for_next_lane(rotation), pool_bytes_));
}

Result<Lane*> Lanes::next_for(ibv_context* device) {
  Rotation& rotation = rotations_[device];
  // Short of lockable memory, connections share the lanes that there are.
  const bool room = rotation.lanes.size() < threads_.size() && lockable_bytes() / 8 >= pool_bytes_;
  if (rotation.lanes.empty() || room) {
    Result<> added = add_lane(rotation, device);
    if (added) return rotation.lanes.back().get();
    if (rotation.lanes.empty()) TRY(added);
  }
  return &rotation.next();
}

Result<Lane*> Lanes::next_for(Endpoint& endpoint) { return next_for(endpoint.id()->verbs); }

void Lanes::for_each(const std::function<void(const std::shared_ptr<Lane>&)>& visit) const {
  for (const auto& [device, rotation] : rotations_) std::ranges::for_each(rotation.lanes, visit);
}

Result<> Lanes::add_lane(Rotation& rotation, ibv_context* context) {
  const bool first = rotation.lanes.empty();
  auto device = first ? Device::open(context) : rotation.lanes.front()->device();
  TRY(device);
  size_t bytes = std::clamp(lockable_bytes() / 4, kSmallestPool, pool_bytes_);
  while (true) {
    auto lane = std::make_unique<Lane>(loop_for_next_lane(rotation), bytes);
    Result<> registered = lane->register_with(*device);
    if (registered) rotation.lanes.push_back(std::move(lane));
    // A container's root seems free of the limit, but is not.
    if (registered || !first || bytes == kSmallestPool) return registered;
    bytes = std::max(bytes / 4, kSmallestPool);
  }
}

}  // namespace casement::transport
