#pragma once

#include "core/result.h"

namespace casement::cli {

Result<> describe_devices();

}  // namespace casement::cli
