// Only libcasement.so has this file. It runs inside a program that owns the process's standard
// error and its devices' events.
#include <cstdlib>

#include "core/log.h"
#include "transport/device_events.h"

namespace casement {
namespace {

[[gnu::constructor]] void defer_to_the_program() {
  transport::leave_async_events_unread();
  // Nothing in the library logs above a warning.
  if (secure_getenv("CASEMENT_LOG") == nullptr) log::set_level(log::Level::kError);
}

}  // namespace
}  // namespace casement
