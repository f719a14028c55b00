#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace casement::client {

// A path's components, without empty ones and without "."
using Names = std::vector<std::string>;

inline Names split_path(std::string_view path) {
  Names names;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if (!name.empty() && name != ".") names.emplace_back(name);
    path.remove_prefix(std::min(path.size(), name.size() + 1));
  }
  return names;
}

inline std::string join_path(std::span<const std::string> names) {
  std::string path;
  for (const std::string& name : names) path.append("/").append(name);
  return path.empty() ? "/" : path;
}

// What follows `base` in `path`, if the path starts with it.
inline std::optional<Names> path_below(const Names& base, const Names& path) {
  const auto [base_end, rest] = std::ranges::mismatch(base, path);
  if (base_end != base.end()) return std::nullopt;
  return Names(rest, path.end());
}

// Whether the path's spelling allows only a directory.
inline bool names_directory(std::string_view path) {
  return path.ends_with('/') || path.ends_with("/.");
}

}  // namespace casement::client
