#pragma once

#include "client/fuse/libfuse.h"

namespace casement::fuse {

// libfuse's callbacks, for a session whose user data is a FileSystem. Each starts a task.
fuse_lowlevel_ops operations();

}  // namespace casement::fuse
