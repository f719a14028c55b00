#include "nvmf/target.h"

#include <algorithm>

#include "core/log.h"
#include "nvmf/tcp_pdu.h"
#include "transport/region.h"

namespace casement::nvmf {
namespace {

using transport::Address;

constexpr auto kSizeCheckInterval = std::chrono::seconds(1);

// Receives with room for data lock half a MiB for each queue; those without, 8 KiB.
Capabilities rdma_capabilities() {
  constexpr size_t kPlentyBytes = 512 * kMiB;
  constexpr uint16_t kFewQueues = 8;
  if (transport::lockable_bytes() < kPlentyBytes) return {Transport::kRdma, 0, kFewQueues};
  return {Transport::kRdma, kPageBytes};
}

}  // namespace

Target::Target(transport::Lanes& lanes, Subsystem& subsystem, TargetOptions options)
    : lanes_(lanes),
      options_(std::move(options)),
      tcp_{subsystem, {Transport::kTcp, kTcpCapsuleDataBytes}, options_.connect_timeout},
      rdma_{subsystem, rdma_capabilities(), options_.connect_timeout} {
  watcher_.spawn(watch_sizes());
}

Result<Address> Target::listen_tcp(const Address& address) {
  auto listener = transport::TcpListener::create(
      address, [this](Fd socket, const Address& remote, const Address& local) {
        if (!admits(remote)) return;
        transport::Lane& lane = lanes_.next_for_tcp();
        connections_.start(
            lane, [this, &lane, peer = Peer{remote, local}, socket = std::move(socket)]() mutable {
              return make_tcp_queue(lane, tcp_, peer, std::move(socket));
            });
      });
  TRY(listener);
  const Address bound = tcp_listeners_.emplace_back(std::move(*listener))->address();
  tcp_.subsystem.add_port({Transport::kTcp, bound});
  return bound;
}

Result<Address> Target::listen_rdma(const Address& address) {
  auto listener = transport::RdmaListener::create(
      address,
      [this](std::unique_ptr<transport::Endpoint> endpoint) { accept_rdma(std::move(endpoint)); });
  TRY(listener);
  const Address bound = rdma_listeners_.emplace_back(std::move(*listener))->address();
  rdma_.subsystem.add_port({Transport::kRdma, bound});
  return bound;
}

void Target::accept_rdma(std::unique_ptr<transport::Endpoint> endpoint) {
  if (!admits(endpoint->remote())) return refuse(*endpoint, RdmaRefusal::kNoResources);
  if (const auto refusal = check_rdma_request(*endpoint)) {
    complain(endpoint->remote(),
             fmt::format("it asked for no valid NVMe queue (status {}); check its port number",
                         std::to_underlying(*refusal)));
    return refuse(*endpoint, *refusal);
  }
  const Result<transport::Lane*> lane = lanes_.next_for(endpoint->id()->verbs);
  if (!lane) {
    complain(endpoint->remote(), lane.error().message());
    return refuse(*endpoint, RdmaRefusal::kNoResources);
  }
  connections_.start(**lane, [this, lane = *lane, endpoint = std::move(endpoint)]() mutable {
    return make_rdma_queue(*lane, rdma_, std::move(endpoint));
  });
}

bool Target::admits(const Address& remote) {
  const auto contains = [&](const transport::Subnet& subnet) { return subnet.contains(remote); };
  if (std::ranges::none_of(options_.allow, contains)) {
    complain(remote, "its address is not allowed; add it with --allow");
    return false;
  }
  if (queues() < options_.max_queues) return true;
  complain(remote, fmt::format("{} NVMe queues are open; connect hosts with a lower --nr-io-queues",
                               options_.max_queues));
  return false;
}

// At most a few lines a second, however fast connections come.
void Target::complain(const Address& remote, std::string_view why) {
  const Clock::time_point now = Clock::now();
  if (quiet_until_ > now + std::chrono::seconds(5)) return;
  quiet_until_ = std::max(quiet_until_, now) + std::chrono::milliseconds(500);
  log::warning("refused {}: {}", remote.text(), why);
}

// Asking is the one way that works for files and devices alike, whoever made them grow.
Task<> Target::watch_sizes() {
  Timer timer([this] { size_check_due_.notify_all(); });
  while (!draining_) {
    timer.start(kSizeCheckInterval);
    co_await size_check_due_.wait();
    if (queues() > 0) co_await tcp_.subsystem.refresh_sizes();
  }
}

Task<> Target::drain() {
  tcp_listeners_.clear();
  rdma_listeners_.clear();
  draining_ = true;
  size_check_due_.notify_all();
  co_await connections_.drain();
  co_await watcher_.join();
}

}  // namespace casement::nvmf
