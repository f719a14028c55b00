#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace casement {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("casement", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%Y-%m-%d %T.%e %l: %v");
    return made;
  }();
  return instance;
}

spdlog::level::level_enum spdlog_level(log::Level level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += character;
    }
  }
  return result;
}

void log::set_level(Level level) { logger().set_level(spdlog_level(level)); }

void log::write(Level level, fmt::string_view format, fmt::format_args args) {
  if (!logger().should_log(spdlog_level(level))) return;
  logger().log(spdlog_level(level), printable(fmt::vformat(format, args)));
}

}  // namespace casement
