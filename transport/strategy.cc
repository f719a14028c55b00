#include "transport/strategy.h"

#include <fmt/core.h>

#include <algorithm>

namespace casement::transport {
namespace {

constexpr std::array<std::string_view, 5> kStrategyNames = {"auto", "mw", "mw1", "frmr", "global"};

}  // namespace

std::string_view name_of(Strategy strategy) {
  return kStrategyNames.at(static_cast<size_t>(strategy));
}

Result<Strategy> parse_strategy(std::string_view name) {
  const auto* found = std::ranges::find(kStrategyNames, name);
  if (found != kStrategyNames.end()) return static_cast<Strategy>(found - kStrategyNames.begin());
  return fail(
      EINVAL,
      fmt::format("'{}' is not a registration strategy; use auto, mw, mw1, frmr or global", name));
}

}  // namespace casement::transport
