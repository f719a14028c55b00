#pragma once

#include "core/result.h"

namespace casement::cli {

// casement devices: prints the ports, limits and strategies of each.
Result<> describe_devices();

}  // namespace casement::cli
