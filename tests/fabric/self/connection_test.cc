#include <gtest/gtest-spi.h>

#include "tests/fabric/self/pair.h"

namespace casement::fabric {
namespace {

std::string padded(std::string text, size_t size) {
  text.resize(size);
  return text;
}

TEST(Devices, ExistOnlyInAFabric) {
  int count = -1;
  ibv_free_device_list(ibv_get_device_list(&count));
  EXPECT_EQ(count, 0);
  EXPECT_EQ(rdma_create_event_channel(), nullptr);
  EXPECT_EQ(errno, ENODEV);

  const OneDevice fabric(iwarp());
  ibv_device** devices = ibv_get_device_list(&count);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(ibv_get_device_name(devices[0]), "card");
  ibv_context* context = ibv_open_device(devices[0]);
  ibv_free_device_list(devices);
  ibv_device_attr device{};
  ibv_port_attr port{};
  ibv_gid gid{};
  EXPECT_EQ(ibv_query_device(context, &device), 0);
  EXPECT_EQ(ibv_query_port(context, 1, &port), 0);
  EXPECT_EQ(ibv_query_gid(context, 1, 0, &gid), 0);
  EXPECT_EQ(device.max_sge_rd, 1);
  EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
  EXPECT_EQ(gid.raw[12], 192);
  ibv_close_device(context);
}

TEST(Devices, RemovalTellsItsIdsAndTheirPeers) {
  OneDevice fabric;
  fabric.add_device("other", rxe(), {"192.0.2.2"});
  const Listener listener("192.0.2.1");
  End client;
  End server;
  ASSERT_EQ(rdma_bind_addr(client.id, Address("192.0.2.2", 0).get()), 0);
  client.resolve("192.0.2.1", listener.port());
  client.create_qp();
  ASSERT_EQ(rdma_connect(client.id, nullptr), 0);
  server.adopt(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  server.create_qp();
  ASSERT_EQ(rdma_accept(server.id, nullptr), 0);
  client.expect(RDMA_CM_EVENT_ESTABLISHED);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);
  fabric.remove_device("card");
  listener.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
  server.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
  client.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(ibv_alloc_pd(server.id->verbs), nullptr);
}

TEST(Destruction, FailsTheTestOnALeakOrAViolation) {
  EXPECT_NONFATAL_FAILURE(
      {
        const OneDevice fabric;
        rdma_create_event_channel();
      },
      "leaked event channels: 1");
  EXPECT_NONFATAL_FAILURE(Pair().client.post(sending()), "no Receive");
}

TEST(Addresses, MustBeLocalAndFree) {
  const OneDevice fabric;
  const Listener listener("0.0.0.0");
  const End end;
  const auto bind = [&](const char* host) {
    return rdma_bind_addr(end.id, Address(host, listener.port()).get()) == 0 ? 0 : errno;
  };
  EXPECT_EQ(bind("192.0.2.9"), ENODEV);
  EXPECT_EQ(bind("192.0.2.1"), EADDRINUSE);
  EXPECT_EQ(bind("::"), EADDRINUSE);
  EXPECT_EQ(bind("2001:db8::1"), 0);
  EXPECT_EQ(rdma_resolve_addr(end.id, nullptr, Address("2001:db8::9", 1).get(), 0), 0);
  end.expect(RDMA_CM_EVENT_ADDR_ERROR);
}

struct Connecting : testing::Test {
  Connecting() {
    client.resolve("2001:db8::1", listener->port());
    client.create_qp();
  }
  OneDevice fabric;
  std::optional<Listener> listener{std::in_place};
  End client;
  End server;
};

TEST_F(Connecting, LimitsAndPadsPrivateData) {
  const std::string data(197, 'x');
  rdma_conn_param param{.private_data = data.data(), .private_data_len = 57};
  EXPECT_EQ(rdma_connect(client.id, &param), -1);
  fabric.expect_violation("private data");
  param.private_data_len = 2;
  ASSERT_EQ(rdma_connect(client.id, &param), 0);
  const Event request = listener->expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.private_data, padded("xx", 56));
  server.adopt(request.id);
  server.create_qp();
  param.private_data_len = 197;
  EXPECT_EQ(rdma_accept(server.id, &param), -1);
  fabric.expect_violation("private data");
  param.private_data_len = 1;
  ASSERT_EQ(rdma_accept(server.id, &param), 0);
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_ESTABLISHED).private_data, padded("x", 196));
}

TEST_F(Connecting, CanBeRejected) {
  ASSERT_EQ(rdma_connect(client.id, nullptr), 0);
  server.adopt(listener->expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  ASSERT_EQ(rdma_reject(server.id, "no", 2), 0);
  const Event rejection = client.expect(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejection.status, 28);
  EXPECT_EQ(rejection.private_data, padded("no", 148));
}

TEST_F(Connecting, NeedsAListener) {
  listener.reset();
  ASSERT_EQ(rdma_connect(client.id, nullptr), 0);
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST_F(Connecting, IsRejectedWhenTheListenerGoesFirst) {
  ASSERT_EQ(rdma_connect(client.id, nullptr), 0);
  listener.reset();
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(Connecting, ComesBeforeSending) {
  EXPECT_EQ(client.post(sending()), EINVAL);
  fabric.expect_violation("before connecting");
}

TEST(Disconnecting, FlushesOnlyTheCallersWork) {
  Pair pair;
  pair.client.receive({});
  pair.server.receive({});
  ASSERT_EQ(rdma_disconnect(pair.client.id), 0);
  EXPECT_EQ(pair.client.next().status, IBV_WC_WR_FLUSH_ERR);
  pair.server.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_TRUE(pair.server.idle());
  ASSERT_EQ(rdma_disconnect(pair.server.id), 0);
  EXPECT_EQ(pair.server.next().status, IBV_WC_WR_FLUSH_ERR);

  rdma_cm_event* event = nullptr;
  ASSERT_EQ(rdma_get_cm_event(pair.client.channel, &event), 0);
  EXPECT_EQ(rdma_destroy_id(pair.client.id), -1);
  pair.expect_violation("unacknowledged");
  rdma_ack_cm_event(event);
}

}  // namespace
}  // namespace casement::fabric
