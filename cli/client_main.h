#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's
class App;
}

namespace casement::cli {

// mount, and the commands that are named after the shell's. Those print their own errors, and set
// `failed`.
void add_client_commands(CLI::App& app, bool& failed);

}  // namespace casement::cli
