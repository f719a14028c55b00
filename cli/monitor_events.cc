#include "cli/monitor_events.h"

#include <libmnl/libmnl.h>
#include <rdma/rdma_netlink.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "core/log.h"
#include "transport/endpoint.h"

namespace casement::cli {
namespace {

// These came with Linux 6.12, and older headers lack them.
constexpr unsigned kNotifyGroup = 4;
constexpr uint16_t kMonitorMessage = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, 28);
constexpr uint16_t kEventTypeAttribute = 102;
constexpr uint16_t kMonitorModeAttribute = 103;
constexpr std::array kNetlinkEventNames{"REGISTER", "UNREGISTER", "NETDEV_ATTACH", "NETDEV_DETACH"};

constexpr uint16_t kSystemMessage = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_SYS_GET);
constexpr auto kRescanInterval = std::chrono::milliseconds(500);

class NetlinkAttributes {
 public:
  explicit NetlinkAttributes(const nlmsghdr& message) {
    const auto keep = [](const nlattr* attribute, void* self) {
      static_cast<NetlinkAttributes*>(self)->by_type_[mnl_attr_get_type(attribute)] = attribute;
      return int{MNL_CB_OK};
    };
    mnl_attr_parse(&message, 0, keep, this);
  }

  std::optional<uint32_t> number(uint16_t type) const {
    if (const nlattr* byte = find(type, MNL_TYPE_U8)) return mnl_attr_get_u8(byte);
    if (const nlattr* word = find(type, MNL_TYPE_U32)) return mnl_attr_get_u32(word);
    return std::nullopt;
  }

  std::string text(uint16_t type) const {
    const nlattr* found = find(type, MNL_TYPE_NUL_STRING);
    return found != nullptr ? mnl_attr_get_str(found) : "";
  }

 private:
  const nlattr* find(uint16_t type, mnl_attr_data_type kind) const {
    const auto found = by_type_.find(type);
    const bool valid = found != by_type_.end() && mnl_attr_validate(found->second, kind) == 0;
    return valid ? found->second : nullptr;
  }

  std::map<uint16_t, const nlattr*> by_type_;
};

class RdmaMonitor : Pinned {
 public:
  explicit RdmaMonitor(const std::function<void(const RdmaEvent&)>& report) : report_(report) {}

  Error run() {
    if (const Result<> subscribed = subscribe(); !subscribed) return subscribed.error();
    const Watch watch(mnl_socket_get_fd(socket_.get()), EPOLLIN, [this] { receive(); });
    rescan();
    loop_.run_until(failed_);
    return failure_;
  }

 private:
  // A context of our own, unlike librdmacm's, can always be closed.
  struct OpenDevice {
    Owned<ibv_context, ibv_close_device> context;
    std::optional<transport::DeviceWatch> watch;
  };

  Result<> subscribe() {
    socket_.reset(mnl_socket_open2(NETLINK_RDMA, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket_ && errno == EPROTONOSUPPORT) {
      return fail(errno,
                  "this kernel reports no RDMA events, since it has no RDMA netlink; load ib_core, "
                  "on Linux 6.12 or later");
    }
    // Older kernels accept the group too and stay silent, so ask whether this one will speak.
    const nlmsghdr question{
        .nlmsg_len = sizeof(nlmsghdr), .nlmsg_type = kSystemMessage, .nlmsg_flags = NLM_F_REQUEST};
    if (!socket_ ||
        mnl_socket_bind(socket_.get(), 1U << (kNotifyGroup - 1), MNL_SOCKET_AUTOPID) != 0 ||
        mnl_socket_sendto(socket_.get(), &question, sizeof question) < 0) {
      return fail(errno, fmt::format("cannot subscribe to RDMA events: {}; check that this process "
                                     "may use netlink",
                                     errno_text(errno)));
    }
    return {};
  }

  void receive() {
    alignas(nlmsghdr) std::array<char, 8192> buffer;
    auto left = static_cast<int>(mnl_socket_recvfrom(socket_.get(), buffer.data(), buffer.size()));
    if (left < 0 && errno == ENOBUFS) {
      log::warning("some events were lost; read this command's output faster");
    } else if (left < 0 && errno != EAGAIN) {
      failure_ = {errno, "cannot read RDMA events: " + errno_text(errno)};
      failed_ = true;
    }
    for (const auto* message = reinterpret_cast<const nlmsghdr*>(buffer.data());
         mnl_nlmsg_ok(message, left); message = mnl_nlmsg_next(message, &left)) {
      on_message(*message);
    }
  }

  void on_message(const nlmsghdr& message) {
    const NetlinkAttributes attributes(message);
    if (message.nlmsg_type == kMonitorMessage) {
      const uint32_t type = attributes.number(kEventTypeAttribute).value_or(UINT32_MAX);
      if (type >= kNetlinkEventNames.size()) return;
      rescan();  // first, so that a script which acts on this line misses no change of port
      report_({kNetlinkEventNames[type], attributes.text(RDMA_NLDEV_ATTR_DEV_NAME),
               attributes.number(RDMA_NLDEV_ATTR_PORT_INDEX),
               attributes.text(RDMA_NLDEV_ATTR_NDEV_NAME)});
    } else if (message.nlmsg_type == kSystemMessage &&
               attributes.number(kMonitorModeAttribute).value_or(0) != 0) {
      log::info("watching RDMA devices and ports");
    } else {
      log::warning(
          "this kernel does not report RDMA devices coming and going, which takes Linux 6.12; "
          "watching ports only");
    }
  }

  // The kernel announces a removal only once we have closed the device, so we have to look.
  void rescan() {
    rescan_timer_.start(kRescanInterval);
    int count = 0;
    const Owned<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(&count));
    if (!list) return;
    const std::span present(list.get(), static_cast<size_t>(count));
    std::erase_if(devices_, [present](const auto& entry) {
      return std::ranges::find(present, entry.first) == present.end();
    });
    for (ibv_device* device : present) {
      OpenDevice& open = devices_[device];
      if (open.context) continue;
      open.context.reset(ibv_open_device(device));
      if (!open.context) continue;
      open.watch.emplace(open.context.get(), [this, device](const transport::DeviceEvent& event) {
        if (!event.is_port_change()) return;
        report_({event.type == IBV_EVENT_PORT_ACTIVE ? "PORT_ACTIVE" : "PORT_DOWN",
                 ibv_get_device_name(device), event.subject});
      });
    }
  }

  const std::function<void(const RdmaEvent&)>& report_;
  Loop loop_{Loop::DiskIo::kWorkers};
  Owned<mnl_socket, mnl_socket_close> socket_;
  std::map<const ibv_device*, OpenDevice> devices_;
  Timer rescan_timer_{[this] { rescan(); }};
  Error failure_;
  bool failed_ = false;
};

}  // namespace

Error watch_rdma_events(const std::function<void(const RdmaEvent&)>& report) {
  return RdmaMonitor(report).run();
}

}  // namespace casement::cli
