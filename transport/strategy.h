#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/result.h"

namespace casement::transport {

// How a requester lets its peer reach memory. See docs/registration.md.
enum class Strategy : uint8_t { kAuto, kWindow, kWindowType1, kFrmr, kGlobal };

inline constexpr std::array kConcreteStrategies = {Strategy::kWindow, Strategy::kWindowType1,
                                                   Strategy::kFrmr, Strategy::kGlobal};

// auto, mw, mw1, frmr or global.
std::string_view name_of(Strategy strategy);
Result<Strategy> parse_strategy(std::string_view name);

}  // namespace casement::transport
