// What `casement monitor` makes of kernels other than the guest's.
#include <gmock/gmock.h>
#include <libmnl/libmnl.h>
#include <rdma/rdma_netlink.h>
#include <sys/eventfd.h>

#include <deque>

#include "cli/monitor_events.h"
#include "core/handles.h"

// Stands in for libmnl's socket. Reading fails after the last message, which ends the monitor.
struct mnl_socket {  // NOLINT(readability-identifier-naming)
  static inline mnl_socket* of_this_kernel = nullptr;

  casement::Fd readable{eventfd(1, EFD_CLOEXEC)};
  std::deque<std::string> messages;
};

mnl_socket* mnl_socket_open2(int /*bus*/, int /*flags*/) {
  errno = EPROTONOSUPPORT;
  return mnl_socket::of_this_kernel;
}
int mnl_socket_bind(mnl_socket* /*nl*/, unsigned /*groups*/, pid_t /*pid*/) { return 0; }
int mnl_socket_close(mnl_socket* /*nl*/) { return 0; }
int mnl_socket_get_fd(const mnl_socket* nl) { return nl->readable.get(); }
ssize_t mnl_socket_sendto(const mnl_socket* /*nl*/, const void* /*req*/, size_t siz) {
  return static_cast<ssize_t>(siz);
}
ssize_t mnl_socket_recvfrom(const mnl_socket* /*nl*/, void* buf, size_t siz) {
  std::deque<std::string>& messages = mnl_socket::of_this_kernel->messages;
  errno = EIO;
  if (messages.empty()) return -1;
  const size_t size = messages.front().copy(static_cast<char*>(buf), siz);
  messages.pop_front();
  return static_cast<ssize_t>(size);
}

namespace casement::cli {
namespace {

class Monitor : public testing::Test {
 protected:
  // From Linux 6.12's rdma_netlink.h.
  static constexpr uint16_t kMonitorCommand = 28;
  static constexpr uint16_t kEventType = 102;
  static constexpr uint16_t kMonitorMode = 103;
  static constexpr uint8_t kNetdevDetach = 3;

  // The message names port 2 of mlx5_0, and has one more attribute.
  void kernel_sends(uint16_t command, uint16_t attribute, uint8_t value) {
    alignas(nlmsghdr) std::array<char, 128> bytes{};
    nlmsghdr* message = mnl_nlmsg_put_header(bytes.data());
    message->nlmsg_type = static_cast<uint16_t>(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command));
    mnl_attr_put_strz(message, RDMA_NLDEV_ATTR_DEV_NAME, "mlx5_0");
    mnl_attr_put_u32(message, RDMA_NLDEV_ATTR_PORT_INDEX, 2);
    mnl_attr_put_u8(message, attribute, value);
    netlink.messages.emplace_back(bytes.data(), message->nlmsg_len);
  }

  Error watch(mnl_socket* socket) {
    mnl_socket::of_this_kernel = socket;
    testing::internal::CaptureStderr();
    Error why = watch_rdma_events([this](const RdmaEvent& event) { events.push_back(event); });
    logged = testing::internal::GetCapturedStderr();
    return why;
  }

  mnl_socket netlink;
  std::vector<RdmaEvent> events;
  std::string logged;
};

TEST_F(Monitor, WithoutRdmaNetlinkSaysWhatToLoad) {
  EXPECT_THAT(watch(nullptr).message(), testing::HasSubstr("no RDMA netlink; load ib_core"));
}

TEST_F(Monitor, OnAnOlderKernelWarnsAndGoesOn) {
  kernel_sends(RDMA_NLDEV_CMD_SYS_GET, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 1);
  EXPECT_EQ(watch(&netlink).code, EIO);
  EXPECT_THAT(logged, testing::HasSubstr("takes Linux 6.12; watching ports only"));
}

TEST_F(Monitor, ReportsADetachedNetdevAndSkipsEventsThatItDoesNotKnow) {
  kernel_sends(RDMA_NLDEV_CMD_SYS_GET, kMonitorMode, 1);
  kernel_sends(kMonitorCommand, kEventType, kNetdevDetach + 1);
  kernel_sends(kMonitorCommand, kEventType, kNetdevDetach);
  EXPECT_EQ(watch(&netlink).code, EIO);
  EXPECT_THAT(events, testing::ElementsAre(testing::FieldsAre("NETDEV_DETACH", "mlx5_0", 2U, "")));
  EXPECT_THAT(logged, testing::Not(testing::HasSubstr("ports only")));
}

}  // namespace
}  // namespace casement::cli
