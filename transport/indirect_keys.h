#pragma once

#include "transport/registration.h"

namespace casement::transport {

// frmr on a queue pair that has_indirect_keys().
Result<std::unique_ptr<Registration>> make_indirect_keys(QueuePair& queues, Bytes memory);

}  // namespace casement::transport
