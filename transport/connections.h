#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>

#include "transport/lanes.h"

namespace casement::transport {

// The server's end of a connection, on its lane's loop.
class Connection : public ListHook, Pinned {
 public:
  // Marks a wait for the peer during which lane memory is held. A peer that keeps one open for
  // seconds, while others wait for memory, is disconnected.
  class Stall : public ListHook, Pinned {
   public:
    explicit Stall(Connection& connection);

   private:
    friend class Connection;
    uint64_t since_;
  };

  explicit Connection(Lane& lane) : lane(lane) {}
  virtual ~Connection() = default;

  // Returns once the connection is closed and its requests have ended.
  virtual Task<> run() = 0;
  // Takes no more requests, and closes when those taken are answered.
  virtual void wind_down() = 0;
  virtual void close(Error why) = 0;

 protected:
  Lane& lane;
  Semaphore inbound_quota{lane.share_bytes()};
  Semaphore outbound_quota{lane.share_bytes()};
  Semaphore sends_quota{lane.sends.arena().size() / 4};

 private:
  void check_stalls();

  List<Stall> stalls_;
  uint64_t ticks_ = 0;
  Timer stall_timer_{[this] { check_stalls(); }};
};

// Runs a server's connections on their loops. Only the loop that accepts them calls it.
class Connections : Pinned {
 public:
  using Factory = std::move_only_function<std::unique_ptr<Connection>()>;

  // Calls the factory on the lane's loop.
  void start(Lane& lane, Factory factory);
  size_t size() const { return count_; }
  // Winds every connection down, and closes those whose peers take too long.
  Task<> drain();

 private:
  struct OnLoop {
    List<Connection> connections;
    TaskGroup tasks;
  };
  Task<> run(OnLoop& home, std::unique_ptr<Connection> connection);
  static Task<> drain_loop(OnLoop& home);

  std::map<Loop*, OnLoop> loops_;
  std::atomic<size_t> count_ = 0;
};

}  // namespace casement::transport
