// What the shared library leaves to the program that loads it.
#include <fcntl.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "core/log.h"
#include "tests/fabric/fabric.h"
#include "transport/queue_pair.h"

namespace casement::transport {
namespace {

using testing::HasSubstr;

constexpr auto kLongEnough = std::chrono::seconds(60);

struct End final : QueuePair::Owner {
  explicit End(std::unique_ptr<Endpoint> endpoint)
      : device(Device::open(endpoint->id()->verbs).value()),
        queues(std::move(endpoint), device, *this) {
    EXPECT_TRUE(queues.open({.receives = 1, .receive_bytes = 1024}));
  }
  void on_message(QueuePair::Message message) override { queues.repost(message); }

  std::string ending() {
    block_on(queues.closed());
    return queues.failure().value_or(Error{}).detail;
  }

  std::shared_ptr<Device> device;
  QueuePair queues;
};

class Embedded : public testing::Test {
 protected:
  void SetUp() override {
    fabric.add_device("hca0", fabric::mlx5(), {"192.0.2.1"});
    listener =
        RdmaListener::create(Address::resolve("192.0.2.1", 0)->front(), [this](auto request) {
          server = std::make_unique<End>(std::move(request));
          EXPECT_TRUE(server->queues.accept({}));
        }).value();
    client = std::make_unique<End>(
        block_on(Endpoint::resolve(listener->address(), kLongEnough)).value());
    ASSERT_TRUE(block_on(client->queues.connect({}, kLongEnough)));
  }

  fabric::Fabric fabric;
  Loop loop;
  std::unique_ptr<RdmaListener> listener;
  std::unique_ptr<End> server;
  std::unique_ptr<End> client;
};

TEST_F(Embedded, TheProgramKeepsItsEventsAndAFailureIsStillNoticed) {
  ibv_context* context = client->device->context();
  EXPECT_EQ(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK, 0);
  fabric.set_port("hca0", false);
  ibv_qp_attr dead{.qp_state = IBV_QPS_ERR};
  ASSERT_EQ(ibv_modify_qp(client->queues.endpoint().id()->qp, &dead, IBV_QP_STATE), 0);
  EXPECT_THAT(client->ending(), HasSubstr("port 1 is down"));

  make_nonblocking(context->async_fd);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(context, &event), 0);
  EXPECT_EQ(event.event_type, IBV_EVENT_PORT_ERR);
  ibv_ack_async_event(&event);
}

TEST_F(Embedded, ARemovalIsStillNoticed) {
  fabric.remove_device_silently("hca0");
  EXPECT_THAT(client->ending(), HasSubstr("hca0 was removed"));
}

TEST(EmbeddedLog, IsSilentUnlessAskedFor) {
  testing::internal::CaptureStderr();
  log::warning("a link went down");
  EXPECT_EQ(testing::internal::GetCapturedStderr().empty(),
            secure_getenv("CASEMENT_LOG") == nullptr);
}

}  // namespace
}  // namespace casement::transport
