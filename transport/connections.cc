#include "transport/connections.h"

#include "transport/address.h"

namespace casement::transport {
namespace {

constexpr auto kStallTick = std::chrono::milliseconds(500);
constexpr uint64_t kStallTicks = 8;
constexpr auto kDrainTime = std::chrono::seconds(5);

}  // namespace

Connection::Stall::Stall(Connection& connection) : since_(connection.ticks_) {
  connection.stalls_.push_back(*this);
  if (!connection.stall_timer_.running()) connection.stall_timer_.start(kStallTick);
}

// Counting ticks rather than time spares peers when it is the server that was held up.
void Connection::check_stalls() {
  if (stalls_.empty()) return;
  if (++ticks_ - stalls_.front().since_ >= kStallTicks && lane.congested()) {
    close({ETIMEDOUT, "it stalled in a transfer while others waited for memory; check its link"});
  } else {
    stall_timer_.start(kStallTick);
  }
}

void Connections::start(Lane& lane, Factory factory) {
  ++count_;
  lane.loop.post(
      [this, &home = loops_[&lane.loop], make = std::make_shared<Factory>(std::move(factory))] {
        try {
          home.tasks.spawn(run(home, (*make)()));
        } catch (const std::system_error& error) {
          --count_;
          log_refusal(error);
        }
      });
}

Task<> Connections::run(OnLoop& home, std::unique_ptr<Connection> connection) {
  home.connections.push_back(*connection);
  co_await connection->run();
  connection.reset();
  --count_;
}

Task<> Connections::drain() {
  TaskGroup drains;
  for (auto& [loop, home] : loops_) drains.spawn(run_on(*loop, drain_loop(home)));
  co_await drains.join();
}

Task<> Connections::drain_loop(OnLoop& home) {
  for (Connection& connection : home.connections) connection.wind_down();
  Timer deadline([&home] {
    for (Connection& connection : home.connections) {
      connection.close({ETIMEDOUT, "it had not taken its replies when the server stopped"});
    }
  });
  deadline.start(kDrainTime);
  co_await home.tasks.join();
}

}  // namespace casement::transport
