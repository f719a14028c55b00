// Two ends of a connection in plain verbs, for testing the fabric itself.
#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstring>
#include <vector>

#include "tests/fabric/fabric.h"

namespace casement::fabric {

inline constexpr unsigned kRead = IBV_ACCESS_REMOTE_READ;
inline constexpr unsigned kWrite = IBV_ACCESS_REMOTE_WRITE;
inline constexpr unsigned kLocal = IBV_ACCESS_LOCAL_WRITE;
inline constexpr unsigned kBind = IBV_ACCESS_MW_BIND;
inline constexpr uint32_t kDepth = 4;

struct Address {
  Address(const char* host, int port) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    addrinfo* found = nullptr;
    EXPECT_EQ(getaddrinfo(host, std::to_string(port).c_str(), &hints, &found), 0);
    std::memcpy(&storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  sockaddr_storage storage{};
};

// A copy of an event that has been acknowledged.
struct Event {
  rdma_cm_id* id = nullptr;
  int status = 0;
  std::string private_data;
};

// An id with all that it needs. It releases whatever it was asked to make.
struct End {
  End() {
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP);
  }
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End() {
    for (ibv_mw* each : windows) ibv_dealloc_mw(each);
    if (id->qp != nullptr) rdma_destroy_qp(id);
    for (ibv_mr* each : regions) ibv_dereg_mr(each);
    if (pd != nullptr) {
      ibv_destroy_cq(cq);
      ibv_destroy_comp_channel(completions);
      ibv_dealloc_pd(pd);
    }
    rdma_destroy_id(id);
    rdma_destroy_event_channel(channel);
  }

  Event expect(rdma_cm_event_type type) const {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(channel, &event) != 0) {
      ADD_FAILURE() << "no " << rdma_event_str(type);
      return {};
    }
    EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
    const auto* data = static_cast<const char*>(event->param.conn.private_data);
    Event copy{event->id, event->status, {data, data + event->param.conn.private_data_len}};
    rdma_ack_cm_event(event);
    return copy;
  }

  int create_qp(uint32_t inline_size = 64, int cq_size = 16) {
    if (pd == nullptr) {
      pd = ibv_alloc_pd(id->verbs);
      completions = ibv_create_comp_channel(id->verbs);
      fcntl(completions->fd, F_SETFL, O_NONBLOCK);
      cq = ibv_create_cq(id->verbs, cq_size, this, completions, 0);
      mr = region(kLocal | kBind);
    }
    ibv_qp_init_attr wanted{.send_cq = cq,
                            .recv_cq = cq,
                            .cap = {kDepth, kDepth, 2, 2, inline_size},
                            .qp_type = IBV_QPT_RC};
    const int result = rdma_create_qp(id, pd, &wanted);
    granted_inline = wanted.cap.max_inline_data;
    return result;
  }

  void resolve(const char* host, int port) const {
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, Address(host, port).get(), 0), 0);
    expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, 0), 0);
    expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  }

  void adopt(rdma_cm_id* request) {
    rdma_destroy_id(id);
    id = request;
    EXPECT_EQ(rdma_migrate_id(id, channel), 0);
  }

  ibv_mr* region(unsigned access) {
    return regions.emplace_back(ibv_reg_mr(pd, memory.data(), memory.size(), access));
  }
  ibv_mw* window(ibv_mw_type type) { return windows.emplace_back(ibv_alloc_mw(pd, type)); }
  [[nodiscard]] uint64_t at(size_t offset) const {
    return reinterpret_cast<uintptr_t>(&memory.at(offset));
  }
  [[nodiscard]] ibv_sge sge(size_t offset, uint32_t length) const {
    return {at(offset), length, mr->lkey};
  }

  int post(ibv_send_wr request, std::vector<ibv_sge> sges = {}) const {
    request.sg_list = sges.data();
    request.num_sge = static_cast<int>(sges.size());
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(id->qp, &request, &bad);
  }
  int receive(std::vector<ibv_sge> sges) const {
    ibv_recv_wr request{.sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
    ibv_recv_wr* bad = nullptr;
    return ibv_post_recv(id->qp, &request, &bad);
  }
  [[nodiscard]] ibv_wc next() const {
    ibv_wc wc{.status = IBV_WC_GENERAL_ERR};
    EXPECT_EQ(ibv_poll_cq(cq, 1, &wc), 1);
    return wc;
  }
  [[nodiscard]] bool idle() const {
    ibv_wc wc{};
    return ibv_poll_cq(cq, 1, &wc) == 0;
  }
  // Posts signalled work, and returns how it completed.
  [[nodiscard]] ibv_wc_status run(ibv_send_wr request, std::vector<ibv_sge> sges = {}) const {
    request.send_flags |= IBV_SEND_SIGNALED;
    EXPECT_EQ(post(request, std::move(sges)), 0);
    return next().status;
  }
  // Makes bytes 100 to 109 writable through a type 2 window.
  ibv_wc_status bind(ibv_mw* mw, ibv_mr* parent, uint64_t length = 10) const {
    ibv_send_wr request{.opcode = IBV_WR_BIND_MW};
    request.bind_mw = {mw, ibv_inc_rkey(mw->rkey), {parent, at(100), length, kWrite}};
    const ibv_wc_status status = run(request);
    mw->rkey = request.bind_mw.rkey;
    return status;
  }

  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  ibv_pd* pd = nullptr;
  ibv_comp_channel* completions = nullptr;
  ibv_cq* cq = nullptr;
  ibv_mr* mr = nullptr;
  uint32_t granted_inline = 0;
  std::vector<ibv_mr*> regions;
  std::vector<ibv_mw*> windows;
  alignas(4096) std::array<char, 4096> memory{};
};

struct OneDevice : Fabric {
  explicit OneDevice(const Profile& profile = mlx5()) {
    add_device("card", profile, {"192.0.2.1", "2001:db8::1"});
  }
  void expect_violation(const char* words) {
    EXPECT_THAT(take_violations(), testing::ElementsAre(testing::HasSubstr(words)));
  }
};

struct Listener : End {
  explicit Listener(const char* host = "::") {
    EXPECT_EQ(rdma_bind_addr(id, Address(host, 0).get()), 0);
    EXPECT_EQ(rdma_listen(id, 0), 0);
  }
  [[nodiscard]] int port() const { return ntohs(rdma_get_src_port(id)); }
};

struct PairOptions {
  uint32_t inline_size = 64;
  int cq_size = 16;
  uint8_t read_depth = 1;
};

struct Pair : OneDevice {
  explicit Pair(const Profile& profile = mlx5(), PairOptions options = {}) : OneDevice(profile) {
    const Listener listener;
    rdma_conn_param param{.responder_resources = options.read_depth, .initiator_depth = 1};
    client.resolve("192.0.2.1", listener.port());
    EXPECT_EQ(client.create_qp(options.inline_size, options.cq_size), 0);
    EXPECT_EQ(rdma_connect(client.id, &param), 0);
    server.adopt(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    EXPECT_EQ(server.create_qp(), 0);
    EXPECT_EQ(rdma_accept(server.id, &param), 0);
    client.expect(RDMA_CM_EVENT_ESTABLISHED);
    server.expect(RDMA_CM_EVENT_ESTABLISHED);
  }
  End client;
  End server;
};

inline ibv_send_wr sending(unsigned flags = 0) {
  return {.opcode = IBV_WR_SEND, .send_flags = flags};
}
inline ibv_send_wr writing(uint32_t rkey, uint64_t address, unsigned flags = 0) {
  return {.opcode = IBV_WR_RDMA_WRITE, .send_flags = flags, .wr = {.rdma = {address, rkey}}};
}
inline ibv_send_wr reading(uint32_t rkey, uint64_t address) {
  return {.opcode = IBV_WR_RDMA_READ, .wr = {.rdma = {address, rkey}}};
}
inline ibv_send_wr invalidating(ibv_wr_opcode opcode, uint32_t rkey) {
  return {.opcode = opcode, .invalidate_rkey = rkey};
}

}  // namespace casement::fabric
