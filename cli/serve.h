#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace casement::cli {

// Adds `casement serve`. Its callback throws std::runtime_error when the server cannot start.
void add_serve_command(CLI::App& app);

}  // namespace casement::cli
