#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace casement {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kPageBytes = 4 * kKiB;

constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

inline bool lies_within(ConstBytes part, ConstBytes whole) {
  const size_t offset =
      reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(whole.data());
  return offset <= whole.size() && part.size() <= whole.size() - offset;
}

// Copies `from` to the start of `to`, and returns what is left of `to`.
inline Bytes append(Bytes to, ConstBytes from) {
  const Bytes rest = to.subspan(from.size());
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
  return rest;
}

}  // namespace casement
