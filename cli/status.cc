#include "cli/status.h"

namespace casement::cli {

void add_status_command(CLI::App& /*app*/) {}

}  // namespace casement::cli
