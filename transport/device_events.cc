#include "transport/device_events.h"

#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "core/log.h"
#include "core/result.h"
#include "transport/endpoint.h"

namespace casement::transport {
namespace {

constexpr auto kSurveyInterval = std::chrono::milliseconds(1000);
// Where the kernel has no RDMA at all, each look makes it search for a module.
constexpr auto kIdleSurveyInterval = std::chrono::milliseconds(5000);

// librdmacm gives the whole process one context for each device, so this is the process's too.
struct DeviceRegistry {
  std::mutex mutex;
  std::vector<EventInbox*> inboxes;
  size_t surveys = 0;
  std::map<const ibv_device*, std::string> present;
  Clock::time_point next_look;
  bool owes_release = false;
  bool reads_events = true;
};

DeviceRegistry& device_registry() {
  static auto& registry = *new DeviceRegistry;  // loops may outlive static objects
  return registry;
}

}  // namespace

void leave_async_events_unread() {
  const std::scoped_lock lock(device_registry().mutex);
  device_registry().reads_events = false;
}

// The events of one context, for the watches of one loop.
class EventInbox : Pinned {
 public:
  explicit EventInbox(ibv_context* context)
      : context(context), doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!doorbell_) throw_errno("cannot watch an RDMA device");
    doorbell_watch_.emplace(doorbell_.get(), EPOLLIN, [this] { catch_up(); });
    DeviceRegistry& registry = device_registry();
    const std::scoped_lock lock(registry.mutex);
    if (registry.reads_events) {
      make_nonblocking(context->async_fd);
      device_watch_.emplace(context->async_fd, EPOLLIN, [this] { catch_up(); });
    }
    registry.inboxes.push_back(this);
    if (registry.surveys > 0) {
      registry.present.emplace(context->device, ibv_get_device_name(context->device));
    }
  }

  ~EventInbox() {
    const std::scoped_lock lock(device_registry().mutex);
    std::erase(device_registry().inboxes, this);
  }

  static std::shared_ptr<EventInbox> of(ibv_context* context) {
    thread_local std::map<const ibv_context*, std::weak_ptr<EventInbox>> own;
    std::erase_if(own, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<EventInbox> inbox = own[context].lock();
    if (!inbox) own[context] = inbox = std::make_shared<EventInbox>(context);
    return inbox;
  }

  // Needs the registry's mutex.
  void put(const DeviceEvent& event) {
    waiting_.push_back(event);
    eventfd_write(doorbell_.get(), 1);
  }

  void catch_up() {
    for (const DeviceEvent& event : take()) {
      // Drivers may announce the same state twice.
      if (event.is_port_change() &&
          std::exchange(ports_[event.subject], event.type) == event.type) {
        continue;
      }
      for (const DeviceWatch& watch : watches) watch.handler_(event);
    }
  }

  ibv_context* const context;
  List<DeviceWatch> watches;

 private:
  std::vector<DeviceEvent> take() {
    const std::scoped_lock lock(device_registry().mutex);
    if (device_watch_) read_device();
    eventfd_t rings = 0;
    eventfd_read(doorbell_.get(), &rings);
    return std::exchange(waiting_, {});
  }

  // Reading under the mutex means that no event is ever on its way between two threads.
  void read_device() {
    ibv_async_event raw{};
    while (ibv_get_async_event(context, &raw) == 0) {
      DeviceEvent event{raw.event_type};
      if (event.is_queue_pair_failure()) event.subject = raw.element.qp->qp_num;
      if (event.is_port_change()) event.subject = static_cast<uint32_t>(raw.element.port_num);
      ibv_ack_async_event(&raw);
      for (EventInbox* inbox : device_registry().inboxes) {
        if (inbox->context == context) inbox->put(event);
      }
    }
    // The descriptor of a context that the kernel has revoked stays readable for ever.
    if (errno == EIO) {
      waiting_.push_back({IBV_EVENT_DEVICE_FATAL});
      Loop::current().defer(stop_job_);
    }
  }

  Fd doorbell_;
  std::vector<DeviceEvent> waiting_;
  std::map<uint32_t, std::optional<ibv_event_type>> ports_;
  std::optional<Watch> doorbell_watch_;
  std::optional<Watch> device_watch_;
  Job stop_job_{[this] { device_watch_.reset(); }};
};

DeviceWatch::DeviceWatch(ibv_context* context, std::function<void(const DeviceEvent&)> handler)
    : inbox_(EventInbox::of(context)), handler_(std::move(handler)) {
  inbox_->watches.push_back(*this);
}

DeviceWatch::~DeviceWatch() { unlink(); }

void DeviceWatch::catch_up() { inbox_->catch_up(); }

namespace {

// Needs the registry's mutex.
void look_at_devices(DeviceRegistry& registry) {
  int count = 0;
  const Owned<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(&count));
  // A little early, so that a survey's next tick is never too soon.
  registry.next_look = Clock::now() + (list ? kSurveyInterval : kIdleSurveyInterval) * 9 / 10;
  if (!list) return;
  std::map<const ibv_device*, std::string> present;
  for (ibv_device* device : std::span(list.get(), static_cast<size_t>(count))) {
    present.emplace(device, ibv_get_device_name(device));
  }
  for (EventInbox* inbox : registry.inboxes) {
    if (!present.contains(inbox->context->device)) inbox->put({IBV_EVENT_DEVICE_FATAL});
  }
  for (const auto& [device, name] : std::exchange(registry.present, present)) {
    if (present.contains(device)) continue;
    registry.owes_release = true;
    if (!present.empty()) continue;
    log::warning(
        "{} was the last RDMA device, which librdmacm never closes; if its removal hangs, add "
        "another device or end this process",
        name);
  }
  // Listing is what makes librdmacm close a device that has left, once nothing refers to it.
  if (registry.owes_release && !present.empty()) {
    const Owned<ibv_context*, rdma_free_devices> contexts(rdma_get_devices(nullptr));
    registry.owes_release = !contexts;
  }
}

}  // namespace

DeviceSurvey::DeviceSurvey(std::function<void()> retry) : retry_(std::move(retry)) {
  DeviceRegistry& registry = device_registry();
  const std::scoped_lock lock(registry.mutex);
  if (registry.surveys++ == 0) look_at_devices(registry);
  timer_.start(kSurveyInterval);
}

DeviceSurvey::~DeviceSurvey() {
  DeviceRegistry& registry = device_registry();
  const std::scoped_lock lock(registry.mutex);
  if (--registry.surveys > 0) return;
  look_at_devices(registry);  // a removal may be the very reason that its owner ends
  registry.present.clear();
}

void DeviceSurvey::tick() {
  DeviceRegistry& registry = device_registry();
  std::unique_lock lock(registry.mutex);
  if (Clock::now() >= registry.next_look) look_at_devices(registry);
  const bool some_device = !registry.present.empty();
  lock.unlock();
  timer_.start(kSurveyInterval);
  if (some_device && retry_) retry_();
}

}  // namespace casement::transport
