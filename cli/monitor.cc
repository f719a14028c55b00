#include "cli/monitor.h"

#include <fmt/chrono.h>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "cli/monitor_events.h"
#include "core/log.h"

namespace casement::cli {
namespace {

std::string monitor_time() {
  const auto now = std::chrono::system_clock::now();
  const auto second = std::chrono::floor<std::chrono::seconds>(now);
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(second)),
                     (now - second) / std::chrono::milliseconds(1));
}

void print_rdma_event(const RdmaEvent& event, bool json) {
  std::string line;
  if (json) {
    nlohmann::ordered_json fields{
        {"time", monitor_time()}, {"event", event.name}, {"device", event.device}};
    if (event.port) fields["port"] = *event.port;
    if (!event.netdev.empty()) fields["netdev"] = event.netdev;
    line = fields.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  } else {
    line = fmt::format("{} {} {}", monitor_time(), event.name, printable(event.device));
    if (event.port) line += fmt::format(" port {}", *event.port);
    if (!event.netdev.empty()) line += " netdev " + printable(event.netdev);
  }
  fmt::print("{}\n", line);
  if (std::fflush(stdout) != 0) throw_errno("cannot write to standard output");
}

}  // namespace

void add_monitor_command(CLI::App& app) {
  const auto json = std::make_shared<bool>();
  CLI::App& command =
      *app.add_subcommand("monitor", "Print changes to RDMA devices and ports as they happen");
  command.add_flag("--json", *json, "Print each as a JSON object on a line of its own");
  command.callback([json] {
    const Error why =
        watch_rdma_events([&json](const RdmaEvent& event) { print_rdma_event(event, *json); });
    throw std::runtime_error(why.message());
  });
}

}  // namespace casement::cli
