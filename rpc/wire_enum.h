#pragma once

#include <cstdint>
#include <cstring>

namespace casement::rpc {

// A peer may put any number in an enum, and loading one outside its range is undefined. Even
// std::bit_cast would load it as the enum.
template <class Enum>
uint32_t number_in(const Enum& value) {
  uint32_t number = 0;
  static_assert(sizeof value == sizeof number);
  std::memcpy(&number, &value, sizeof number);
  return number;
}

}  // namespace casement::rpc
