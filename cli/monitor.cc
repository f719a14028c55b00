#include "cli/monitor.h"

namespace casement::cli {

void add_monitor_command(CLI::App& /*app*/) {}

}  // namespace casement::cli
