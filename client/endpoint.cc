#include "client/endpoint.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <random>

namespace casement::client {

std::string new_draft_name() {
  std::random_device random;
  return fmt::format(".casement-{:08x}{:08x}.partial", random(), random());
}

uint32_t mode_for_copy(uint32_t source_mode) {
  // Reading the mask sets it. A file that another thread creates meanwhile errs on the private
  // side.
  const mode_t mask = umask(077);
  umask(mask);
  return source_mode & kPermissionBits & ~mask;
}

}  // namespace casement::client
