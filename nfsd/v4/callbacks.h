#pragma once

#include <memory>

#include "nfsd/v4/registry.h"

namespace casement::nfsd::v4 {

// Tells clients over their backchannel that a lock has become free. It works on the loop that
// constructs it. A notice that fails is not repeated, since a waiting client also polls.
class Callbacks : Pinned {
 public:
  Callbacks(Registry& registry, size_t most_queued) : registry_(registry), room_(most_queued) {}
  ~Callbacks();

  // Any thread may ask for one and call it, even after this object is gone.
  locks::Table::Wake waker(clientid4 client, LockNotice notice) const;

 private:
  void queue(clientid4 client, const LockNotice& notice);
  Task<> deliver(std::shared_ptr<Session> session);
  Task<nfsstat4> send(Session& session, const LockNotice& notice);

  Registry& registry_;
  size_t room_;  // for more notices, in all sessions
  Loop& loop_ = Loop::current();
  std::shared_ptr<Callbacks*> alive_ = std::make_shared<Callbacks*>(this);
  TaskGroup deliveries_;
};

}  // namespace casement::nfsd::v4
