#include "cli/bench.h"

namespace casement::cli {

void add_bench_command(CLI::App& /*app*/) {}

}  // namespace casement::cli
