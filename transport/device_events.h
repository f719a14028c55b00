#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <memory>

#include "core/loop.h"

namespace casement::transport {

// An asynchronous event, copied and already acknowledged. A device that has been removed reports
// IBV_EVENT_DEVICE_FATAL, perhaps more than once, whether or not its driver does.
struct DeviceEvent {
  ibv_event_type type{};
  uint32_t subject = 0;  // the number of the queue pair or of the port, where there is one

  bool is_removal() const { return type == IBV_EVENT_DEVICE_FATAL; }
  bool is_port_change() const {
    return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR;
  }
  bool is_queue_pair_failure() const {
    return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
           type == IBV_EVENT_QP_ACCESS_ERR;
  }
};

// Only one reader gets each event, and librdmacm gives a whole process one context for each device.
// So inside another's program, watches get only what a DeviceSurvey finds. Call it before the
// first.
void leave_async_events_unread();

class EventInbox;

// Delivers all of a context's events on the current loop, whichever thread reads them. Destroy it
// on that loop, while the context is open, and not from a handler.
class DeviceWatch : public ListHook, Pinned {
 public:
  DeviceWatch(ibv_context* context, std::function<void(const DeviceEvent&)> handler);
  ~DeviceWatch();

  // Delivers now whatever the device has raised so far.
  void catch_up();

 private:
  friend class EventInbox;
  std::shared_ptr<EventInbox> inbox_;
  std::function<void(const DeviceEvent&)> handler_;
};

// While one exists, the process looks at the list of devices every second. It tells the watches of
// a device that has left, and has librdmacm close it. Nothing else would: Soft-RoCE raises no
// event, and the kernel announces a removal only once every process has let go.
class DeviceSurvey : Pinned {
 public:
  // `retry` runs on the current loop after each look that finds some device.
  explicit DeviceSurvey(std::function<void()> retry = {});
  ~DeviceSurvey();

 private:
  void tick();

  std::function<void()> retry_;
  Timer timer_{[this] { tick(); }};
};

}  // namespace casement::transport
