#pragma once

#include <filesystem>
#include <optional>

#include "rpc/program.h"
#include "tests/fuzz/target.h"

namespace casement::fuzz {

// Adds `file`, `other`, `folder/inner` and `link`.
void furnish(const std::filesystem::path& exported);

// A temporary folder with a furnished `export`.
struct Premises : Pinned {
  Premises();
  ~Premises() { std::filesystem::remove_all(top); }

  const std::filesystem::path top = std::filesystem::temp_directory_path() / "premises";
};

// Calls programs as a server would, but from memory whose ends the sanitizer knows.
class Dispatcher {
 public:
  explicit Dispatcher(std::shared_ptr<rpc::Channel> channel = {});

  // The results, unless the call is refused. A uid of 255 stands for AUTH_NONE.
  std::optional<std::string> call(rpc::Program& program, uint32_t procedure,
                                  std::string_view arguments, uint8_t uid = 0);

 private:
  rpc::Peer peer_;
  BufferPool pool_{2 * kMiB};
};

}  // namespace casement::fuzz
