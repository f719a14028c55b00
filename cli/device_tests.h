#pragma once

#include <chrono>

#include "core/result.h"

namespace casement::cli {

// casement devices --test: prints a table for each device. Fails if no device could be tested,
// or if a strategy cannot be relied on to carry data. The time-out is for each check.
Result<> test_devices(std::chrono::milliseconds timeout = std::chrono::seconds(10));

}  // namespace casement::cli
