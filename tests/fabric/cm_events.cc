// The connection manager's channels, the ids on them, and their events.
#include "tests/fabric/state.h"

namespace casement::fabric {
namespace {

// A connection request counts against its listener, not against the new id.
Id& owner_of(const rdma_cm_event& event) {
  return as<Id>(event.listen_id != nullptr ? event.listen_id : event.id);
}

std::vector<CmEvent*> take_undelivered(const Id& id) {
  return as<CmChannel>(id.channel).events.extract([&](const CmEvent* event) {
    return event->id == &id || event->listen_id == &id;
  });
}

void discard_id(Id& id) {
  abandon_peer(id);
  if (Qp* qp = id.queue_pair()) qp->id = nullptr;
  world().ids.destroy(id);
}

void discard_events(const std::vector<CmEvent*>& events) {
  for (CmEvent* event : events) world().cm_events.destroy(*event);
}

}  // namespace

CmEvent& raise_cm(Id& id, rdma_cm_event_type type, int status) {
  CmEvent& event = world().cm_events.make();
  event.id = &id;
  event.event = type;
  event.status = status;
  as<CmChannel>(id.channel).events.push(&event);
  return event;
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  const Lock lock = lock_world();
  if (std::ranges::all_of(world().devices, &Device::removed)) return null_with(ENODEV);
  CmChannel& channel = world().cm_channels.make();
  channel.fd = channel.events.fd();
  if (channel.fd >= 0) return &channel;
  world().cm_channels.destroy(channel);
  return null_with(EMFILE);
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  const Lock lock = lock_world();
  if (std::any_of(world().ids.begin(), world().ids.end(),
                  [&](const auto& entry) { return entry.first->channel == channel; })) {
    violate("destroyed an event channel that still has ids");
    return;
  }
  world().cm_channels.destroy(as<CmChannel>(channel));
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  const Lock lock = lock_world();
  if (channel == nullptr || ps != RDMA_PS_TCP) {
    return minus_one_with(refuse(EINVAL, "an id needs a channel and RDMA_PS_TCP"));
  }
  Id& made = world().ids.make();
  made.channel = channel;
  made.context = context;
  made.ps = ps;
  made.qp_type = IBV_QPT_RC;
  *id = &made;
  return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
  const Lock lock = lock_world();
  Id& self = as<Id>(id);
  if (self.unacknowledged != 0) {
    return minus_one_with(refuse(EBUSY, "destroyed an id with unacknowledged events"));
  }
  if (self.queue_pair() != nullptr) violate("destroyed an id before its queue pair");
  const std::vector<CmEvent*> undelivered = take_undelivered(self);
  for (const CmEvent* event : undelivered) {
    if (event->listen_id != id) continue;
    discard_events(take_undelivered(as<Id>(event->id)));
    discard_id(as<Id>(event->id));
  }
  discard_events(undelivered);
  discard_id(self);
  close_missed_devices();
  return 0;
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  const Lock lock = lock_world();
  if (as<Id>(id).unacknowledged != 0) {
    return minus_one_with(refuse(EBUSY, "migrated an id with unacknowledged events"));
  }
  std::vector<CmEvent*> moving = take_undelivered(as<Id>(id));
  // A request that nobody has seen takes its new id along, and that id's own events.
  for (size_t i = 0; i < moving.size(); ++i) {
    Id& subject = as<Id>(moving[i]->id);
    if (moving[i]->listen_id == id) {
      std::ranges::copy(take_undelivered(subject), std::back_inserter(moving));
      subject.channel = channel;
    }
  }
  id->channel = channel;
  for (CmEvent* event : moving) as<CmChannel>(channel).events.push(event);
  return 0;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  Lock lock = lock_world();
  const std::optional<CmEvent*> next = as<CmChannel>(channel).events.pop(lock);
  if (!next) return -1;
  *event = *next;
  Id& owner = owner_of(**next);
  ++owner.unacknowledged;
  if ((*next)->listen_id != nullptr) ++owner.backlog;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  const Lock lock = lock_world();
  --owner_of(*event).unacknowledged;
  world().cm_events.destroy(as<CmEvent>(event));
  return 0;
}

}  // extern "C"
}  // namespace casement::fabric
