#include "transport/lanes.h"

#include <algorithm>

#include "core/log.h"
#include "transport/endpoint.h"
#include "transport/region.h"

namespace casement::transport {
namespace {

constexpr size_t kSmallestPool = BufferPool::size_to_hold(Lanes::kLargestBuffer);

// Waiting for the loop lets the connection that held the lane last finish its own destruction.
void delete_on_its_loop(Lane* lane) {
  lane->loop.post([lane] { delete lane; });
}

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

Lanes::~Lanes() {
  const std::scoped_lock lock(mutex_);
  // While their loops still run.
  std::erase_if(rotations_, [](const auto& entry) { return entry.first != nullptr; });
}

Loop& Lanes::loop_for_next_lane(const Rotation& rotation) const {
  return threads_[rotation.lanes.size()]->loop();
}

Lane& Lanes::next_for_tcp() {
  const std::scoped_lock lock(mutex_);
  Rotation& rotation = rotations_[nullptr];
  if (rotation.lanes.size() == threads_.size()) return *rotation.next();
  return *rotation.lanes.emplace_back(
      std::make_unique<Lane>(loop_for_next_lane(rotation), pool_bytes_));
}

Result<Lane*> Lanes::next_for(Endpoint& endpoint) {
  auto lane = choose(endpoint.id()->verbs);
  TRY(lane);
  endpoint.keep(*lane);
  return lane->get();
}

Result<std::shared_ptr<Lane>> Lanes::choose(ibv_context* device) {
  const std::scoped_lock lock(mutex_);
  Rotation& rotation = rotations_[device];
  // Short of lockable memory, connections share the lanes that there are.
  const bool room = rotation.lanes.size() < threads_.size() && lockable_bytes() / 8 >= pool_bytes_;
  if (rotation.lanes.empty() || room) {
    Result<> added = add_lane(rotation, device);
    if (added) return rotation.lanes.back();
    if (rotation.lanes.empty()) {
      rotations_.erase(device);
      TRY(added);
    }
  }
  return rotation.next();
}

void Lanes::for_each(const std::function<void(const std::shared_ptr<Lane>&)>& visit) const {
  std::vector<std::shared_ptr<Lane>> lanes;
  std::unique_lock lock(mutex_);
  for (const auto& [device, rotation] : rotations_) {
    lanes.insert(lanes.end(), rotation.lanes.begin(), rotation.lanes.end());
  }
  lock.unlock();
  std::ranges::for_each(lanes, visit);
}

Result<> Lanes::add_lane(Rotation& rotation, ibv_context* context) {
  const bool first = rotation.lanes.empty();
  auto device = first ? Device::open_and_hold(context) : rotation.lanes.front()->device();
  TRY(device);
  size_t bytes = std::clamp(lockable_bytes() / 4, kSmallestPool, pool_bytes_);
  while (true) {
    auto lane = std::make_unique<Lane>(loop_for_next_lane(rotation), bytes);
    Result<> registered = lane->register_with(*device);
    if (registered) {
      lane->loop.post([this, added = lane.get(), first] { watch_device(*added, first); });
      rotation.lanes.emplace_back(lane.release(), delete_on_its_loop);
    }
    // A container's root seems free of the limit, but is not.
    if (registered || !first || bytes == kSmallestPool) return registered;
    bytes = std::max(bytes / 4, kSmallestPool);
  }
}

void Lanes::watch_device(Lane& lane, bool reports_ports) try {
  const Device& device = *lane.device();
  lane.watch_ = std::make_unique<DeviceWatch>(
      device.context(), [this, &device, reports_ports](const DeviceEvent& event) {
        if (event.is_removal() && retire(device)) {
          log::warning("{} was removed or has failed; letting go of it", device.name());
        } else if (reports_ports && event.type == IBV_EVENT_PORT_ERR) {
          log::warning("port {} of {} went down; check its cable and its switch", event.subject,
                       device.name());
        } else if (reports_ports && event.type == IBV_EVENT_PORT_ACTIVE) {
          log::warning("port {} of {} is up", event.subject, device.name());
        }
      });
} catch (const std::system_error& error) {
  // Unwatched, it would outlast its device. The next connection makes new lanes.
  log_refusal(error);
  retire(*lane.device());
}

bool Lanes::retire(const Device& device) {
  const std::scoped_lock lock(mutex_);
  const auto found = rotations_.find(device.context());
  if (found == rotations_.end() || found->second.lanes.empty() ||
      found->second.lanes.front()->device().get() != &device) {
    return false;
  }
  rotations_.erase(found);
  return true;
}

}  // namespace casement::transport
