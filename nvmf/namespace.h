#pragma once

#include <atomic>
#include <optional>

#include "nvmf/identity.h"
#include "store/volume.h"

namespace casement::nvmf {

struct NamespaceOptions {
  std::filesystem::path path;
  std::optional<uint64_t> size;  // of the file to create, if there is none
  uint32_t block_bytes = 512;
  store::VolumeOptions volume;
};

// A volume, as hosts know it. Any loop may use it.
struct Namespace : Pinned {
  struct Traffic {
    void count(size_t transferred) {
      commands.fetch_add(1, std::memory_order_relaxed);
      bytes.fetch_add(transferred, std::memory_order_relaxed);
    }
    std::atomic<uint64_t> commands = 0;
    std::atomic<uint64_t> bytes = 0;
  };

  // Blocks.
  static Result<std::unique_ptr<Namespace>> open(store::State& state, store::Files& files,
                                                 const NamespaceOptions& options);
  // The name under which a path's identity is recorded. Blocks.
  static std::filesystem::path lasting_name(const std::filesystem::path& path);

  std::filesystem::path name;
  NamespaceOptions options;
  NamespaceIdentity identity;
  std::unique_ptr<store::Volume> volume;
  std::atomic<uint64_t> blocks = 0;
  std::atomic<int> last_logged_error = 0;
  // Apart from the fields above, which every command reads.
  alignas(64) Traffic reads;
  Traffic writes;
};

}  // namespace casement::nvmf
