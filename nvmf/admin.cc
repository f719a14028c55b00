// Properties, the admin command set, and the keep-alive timer.
#include <fmt/core.h>

#include "nvmf/commands.h"
#include "nvmf/queue.h"

namespace casement::nvmf {
namespace {

enum Property : uint8_t {
  kCapabilitiesProperty = 0x00,
  kVersionProperty = 0x08,
  kConfigurationProperty = 0x14,
  kStatusProperty = 0x1c,
};

// The queue size, contiguous queues, 30 seconds to become ready, and the NVM command set.
constexpr uint64_t kCapabilityBits =
    (kMaxQueueEntries - 1U) | (1U << 16) | (60U << 24) | (uint64_t{1} << 37);

constexpr uint32_t kKeepAliveFeature = 0x0f;
constexpr uint32_t kHostIdFeature = 0x81;
constexpr auto kKeepAliveGrace = std::chrono::milliseconds(500);

Status get_property(Controller& controller, Request& request) {
  const uint32_t offset = request.command.word11;
  const uint32_t size_code = offset == kCapabilitiesProperty ? 1 : 0;
  if (bits(request.command.word10, 0, 3) != size_code) return Status::kInvalidField;
  switch (offset) {
    case kCapabilitiesProperty:
      request.result = kCapabilityBits;
      break;
    case kVersionProperty:
      request.result = kVersion;
      break;
    case kConfigurationProperty:
      request.result = controller.configuration();
      break;
    case kStatusProperty:
      request.result = controller.status();
      break;
    default:
      return Status::kInvalidField;
  }
  return Status::kSuccess;
}

Task<Status> set_property(const Subsystem& subsystem, Controller& controller,
                          const Command& command) {
  if (bits(command.word10, 0, 3) != 0 || command.word11 != kConfigurationProperty) {
    co_return Status::kInvalidField;
  }
  if (controller.configure(command.word12)) {
    co_await controller.drained();
    Status flushed = Status::kSuccess;
    if (!controller.association.discovery) flushed = co_await flush_all(subsystem);
    controller.finish_shutdown(flushed == Status::kSuccess);
  }
  co_return Status::kSuccess;
}

// Other commands are already on their way to the disk, and will end by themselves.
Status abort_command(Controller& controller, Request& request) {
  if (controller.association.discovery) return Status::kInvalidOpcode;
  const uint32_t word = request.command.word10;
  const bool aborted = bits(word, 0, 16) == 0 &&
                       controller.abort_event_request(static_cast<uint16_t>(bits(word, 16, 16)));
  request.result = aborted ? 0 : 1;
  return Status::kSuccess;
}

}  // namespace

Task<Status> Queue::execute_fabrics(Request& request) {
  const FabricsType type = request.command.fabrics_type();
  if (type == FabricsType::kConnect) {
    if (controller_ || std::exchange(connecting_, true)) co_return Status::kSequenceError;
    const Status status = co_await connect(request);
    connecting_ = false;
    co_return status;
  }
  if (!controller_) co_return Status::kSequenceError;
  if (id_ == 0 && type == FabricsType::kGetProperty) co_return get_property(*controller_, request);
  if (id_ == 0 && type == FabricsType::kSetProperty) {
    co_return co_await set_property(*subsystem_, *controller_, request.command);
  }
  co_return Status::kInvalidOpcode;
}

Task<Status> Queue::execute_admin(Request& request) {
  switch (static_cast<AdminOpcode>(request.command.opcode)) {
    case AdminOpcode::kKeepAlive:
      co_return Status::kSuccess;  // like any command, it has counted as traffic
    case AdminOpcode::kIdentify:
      co_return co_await identify(*subsystem_, *controller_, request);
    case AdminOpcode::kGetLogPage:
      co_return co_await get_log_page(service.catalog, *subsystem_, *controller_, peer_.local,
                                      request);
    case AdminOpcode::kGetFeatures:
      co_return co_await get_features(request);
    case AdminOpcode::kSetFeatures:
      co_return set_features(request);
    case AdminOpcode::kAsyncEvent:
      co_return co_await controller_->await_event(request);
    case AdminOpcode::kAbort:
      co_return abort_command(*controller_, request);
  }
  co_return Status::kInvalidOpcode;
}

Task<Status> Queue::get_features(Request& request) {
  const Command& command = request.command;
  const bool wants_current_value = bits(command.word10, 8, 3) == 0;
  if (!wants_current_value) co_return Status::kInvalidField;
  const uint32_t identifier = bits(command.word10, 0, 8);
  if (identifier == kKeepAliveFeature) {
    request.result = keep_alive_milliseconds_;
    co_return Status::kSuccess;
  }
  if (identifier != kHostIdFeature) co_return controller_->get_feature(request);
  const bool wants_long_form = bits(command.word11, 0) != 0;
  if (!wants_long_form) co_return Status::kInvalidField;
  const Status status = co_await request.prepare_output(sizeof(Uuid));
  if (status == Status::kSuccess) put<Uuid>(request.output, 0, controller_->association.host_id);
  co_return status;
}

Status Queue::set_features(Request& request) {
  const Command& command = request.command;
  if (bits(command.word10, 31) != 0) return Status::kFeatureNotSaveable;
  switch (bits(command.word10, 0, 8)) {
    case kKeepAliveFeature:
      set_keep_alive(command.word11);
      return Status::kSuccess;
    case kHostIdFeature:
      return Status::kSequenceError;  // Connect has set it
    default:
      return controller_->set_feature(request);
  }
}

void Queue::set_keep_alive(uint32_t milliseconds) {
  keep_alive_milliseconds_ = milliseconds;
  overdue_ = false;
  liveness_timer_.cancel();
  if (milliseconds != 0) liveness_timer_.start(std::chrono::milliseconds(milliseconds));
}

void Queue::check_liveness() {
  if (!controller_) {
    close({ETIMEDOUT, "it sent no valid Connect in time; check its port number and its log"});
  } else if (controller_->take_traffic()) {
    set_keep_alive(keep_alive_milliseconds_);
  } else if (!std::exchange(overdue_, true)) {
    // If it is the server that was held up, the host's Keep Alive is waiting to be read.
    liveness_timer_.start(kKeepAliveGrace);
  } else {
    close({ETIMEDOUT, fmt::format("it was silent for its keep-alive time of {} ms; check that host "
                                  "and its link",
                                  keep_alive_milliseconds_)});
  }
}

}  // namespace casement::nvmf
