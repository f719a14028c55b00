#include "nvmf/namespace.h"

#include <fmt/core.h>

namespace casement::nvmf {

namespace fs = std::filesystem;

// A link such as /dev/disk/by-id/NAME outlasts the device name that it leads to.
fs::path Namespace::lasting_name(const fs::path& path) {
  std::error_code unreachable;  // opening it will tell
  const fs::path absolute = fs::absolute(path, unreachable);
  if (!fs::is_block_file(absolute, unreachable)) return fs::weakly_canonical(absolute, unreachable);
  return fs::weakly_canonical(absolute.parent_path(), unreachable) / absolute.filename();
}

Result<std::unique_ptr<Namespace>> Namespace::open(store::State& state, store::Files& files,
                                                   const NamespaceOptions& options) {
  const auto refuse = [&options](int code, std::string_view why) {
    return fail(code, fmt::format("cannot use {} as a disk: {}", options.path.native(), why));
  };
  const auto too_small = [&] {
    return refuse(EINVAL, fmt::format("it needs at least one block of {} bytes; make it larger",
                                      options.block_bytes));
  };
  const fs::path name = lasting_name(options.path);
  if (access(options.path.c_str(), F_OK) != 0 && errno == ENOENT) {
    if (options.volume.read_only) {
      return refuse(ENOENT,
                    "it does not exist, and a read-only disk is never created; check the path");
    }
    if (!options.size) return refuse(ENOENT, "it does not exist; add a size, as in FILE:10g");
    if (*options.size < options.block_bytes) return too_small();
    // A folder that is only away, as before a mount, must not cost the disk in it its identity.
    if (access(name.parent_path().c_str(), W_OK) != 0) {
      const int code = errno;
      return refuse(code, fmt::format("cannot create it: {}; check its folder", errno_text(code)));
    }
    // First, so that a crash cannot leave a new file with an old identity.
    TRY(namespace_identity(state, name, true));
    TRY(store::Volume::create(options.path, *options.size));
  }
  auto volume = store::Volume::open(files, options.path, options.volume);
  TRY(volume);
  const auto size = (*volume)->size();
  TRY(size);
  if (*size < options.block_bytes) return too_small();
  const auto identity = namespace_identity(state, name, false);
  TRY(identity);

  auto made = std::make_unique<Namespace>();
  made->name = name;
  made->options = options;
  made->identity = *identity;
  made->volume = std::move(*volume);
  made->blocks = *size / options.block_bytes;
  return made;
}

}  // namespace casement::nvmf
