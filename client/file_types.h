#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <utility>

#include "casement/nfs_types.h"

// Between the client's file types and the bits of st_mode.
namespace casement::client {

inline constexpr std::array<mode_t, 7> kTypeBits{S_IFREG, S_IFDIR,  S_IFBLK, S_IFCHR,
                                                 S_IFLNK, S_IFSOCK, S_IFIFO};

inline mode_t bits_of(nfs::FileType type) { return kTypeBits.at(std::to_underlying(type)); }

inline nfs::FileType type_in(mode_t mode) {
  const auto* found = std::ranges::find(kTypeBits, mode & S_IFMT);
  return static_cast<nfs::FileType>(found == kTypeBits.end() ? 0 : found - kTypeBits.begin());
}

}  // namespace casement::client
