#include <CLI/CLI.hpp>
#include <cstdio>
#include <stdexcept>

#include "cli/commands.h"
#include "cli/device_tests.h"
#include "cli/serve.h"
#include "core/log.h"

namespace casement::cli {
namespace {

constexpr const char* kUrlHelp =
    "A URL is nfs://HOST[:PORT]/PATH?OPTION=VALUE&... Quote it for the shell. Its options:\n"
    "  proto=rdma|tcp                 default: TCP with a PORT; else RDMA, then TCP\n"
    "  reg=auto|mw|mw1|frmr|global    how RDMA exposes memory; implies proto=rdma\n"
    "  mountport=N                    the TCP port of the server's MOUNT service\n"
    "  timeout=SECONDS                for each call; default 60\n"
    "  vers=3";

void finish(const Result<>& result) {
  if (!result) throw std::runtime_error(result.error().message());
  if (std::fflush(stdout) != 0) throw_errno("cannot write the output");
}

int run(int argc, char** argv) {
  CLI::App app("An NFS server and client for RDMA and TCP.", "casement");
  app.set_version_flag("--version", "casement " CASEMENT_VERSION);
  app.require_subcommand(0, 1);
  add_serve_command(app);

  CopyArguments copy;
  CLI::App& cp = *app.add_subcommand("cp", "Copy a file to, from or between NFS servers");
  cp.add_option("SOURCE", copy.source, "A file or a URL")->required();
  cp.add_option("TARGET", copy.target, "A file, a directory or a URL")->required();
  cp.add_flag("-v,--verbose", copy.verbose, "Print the size, rate and transport at the end");
  cp.footer(kUrlHelp)->callback([&] { finish(copy_file(copy)); });

  std::string url;
  CLI::App& ls = *app.add_subcommand("ls", "List a directory on an NFS server");
  ls.add_option("URL", url, "A directory or a file")->required();
  ls.footer(kUrlHelp)->callback([&] { finish(list_names(url)); });

  CLI::App& devices =
      *app.add_subcommand("devices", "Show RDMA devices, and the strategies that each supports");
  const CLI::Option& test =
      *devices.add_flag("--test", "Try each strategy on each device, and print what it costs");
  devices.callback([&] { finish(test.as<bool>() ? test_devices() : describe_devices()); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(fmt::format("{}; see --help", error.what()));
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return 1;
}

}  // namespace
}  // namespace casement::cli

int main(int argc, char** argv) {
  try {
    return casement::cli::run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "casement: {}\n", casement::printable(error.what()));
    return 1;
  }
}
