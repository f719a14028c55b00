#include "rpc/server.h"

#include <algorithm>

#include "core/log.h"
#include "rpc/responder.h"
#include "transport/endpoint.h"
#include "transport/tcp.h"

namespace casement::rpc {

using transport::Address;

class Server::State {
 public:
  State(transport::Lanes& lanes, std::vector<Program*> programs, ServerOptions options)
      : lanes_(lanes), service_{std::move(programs), std::move(options)} {}

  void accept_tcp(Fd socket, const Peer& peer) {
    bool denied = !allows(peer.remote);
    if (!denied && service_.options.reserved_ports_only && peer.remote.port() >= IPPORT_RESERVED) {
      complain(peer.remote, "its port is not reserved; run it as root, or serve with --insecure");
      denied = true;
    }
    // Denied peers must not use up the room of those that are allowed.
    if (!has_room(peer.remote, denied ? 8 : 1)) return;
    transport::Lane& lane = lanes_.next_for_tcp();
    connections.start(lane, [this, &lane, peer, socket = std::move(socket), denied]() mutable {
      return make_tcp_responder(lane, service_, peer, std::move(socket), denied);
    });
  }

  void accept_rdma(std::unique_ptr<transport::Endpoint> endpoint) {
    if (!allows(endpoint->remote()) || !has_room(endpoint->remote(), 1)) return endpoint->reject();
    const Result<transport::Lane*> lane = lanes_.next_for(endpoint->id()->verbs);
    if (!lane) {
      complain(endpoint->remote(), lane.error().message());
      return endpoint->reject();
    }
    connections.start(**lane, [this, lane = *lane, endpoint = std::move(endpoint)]() mutable {
      return make_rdma_responder(*lane, service_, std::move(endpoint));
    });
  }

  std::vector<std::unique_ptr<transport::TcpListener>> tcp_listeners;
  std::vector<std::unique_ptr<transport::RdmaListener>> rdma_listeners;
  transport::Connections connections;

 private:
  bool allows(const Address& remote) {
    const auto contains = [&remote](const transport::Subnet& subnet) {
      return subnet.contains(remote);
    };
    if (std::ranges::any_of(service_.options.allow, contains)) return true;
    complain(remote, "its address is not allowed; add it with --allow");
    return false;
  }

  bool has_room(const Address& remote, size_t divisor) {
    if (connections.size() < service_.options.max_connections / divisor) return true;
    complain(remote, fmt::format("{} connections are open; close some", connections.size()));
    return false;
  }

  static void complain(const Address& remote, std::string_view why) {
    log::warning("refused {}: {}", remote.text(), why);
  }

  transport::Lanes& lanes_;
  Service service_;
};

Server::Server(transport::Lanes& lanes, std::vector<Program*> programs, ServerOptions options)
    : state_(std::make_unique<State>(lanes, std::move(programs), std::move(options))) {}

Server::~Server() = default;

Result<Address> Server::listen_tcp(const Address& address) {
  auto listener = transport::TcpListener::create(
      address, [this](Fd socket, const Address& remote, const Address& local) {
        state_->accept_tcp(std::move(socket), {remote, local});
      });
  TRY(listener);
  return state_->tcp_listeners.emplace_back(std::move(*listener))->address();
}

Result<Address> Server::listen_rdma(const Address& address) {
  auto listener = transport::RdmaListener::create(
      address, [this](std::unique_ptr<transport::Endpoint> endpoint) {
        state_->accept_rdma(std::move(endpoint));
      });
  TRY(listener);
  return state_->rdma_listeners.emplace_back(std::move(*listener))->address();
}

Task<> Server::drain() {
  state_->tcp_listeners.clear();
  state_->rdma_listeners.clear();
  return state_->connections.drain();
}

}  // namespace casement::rpc
