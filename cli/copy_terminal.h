#pragma once

#include "cli/shell/commands.h"

namespace casement::cli {

// Runs cp, mv or bench as the process's whole job: with progress if standard error is a terminal,
// and with signals turned into a stop. `verbose` ends with a summary.
void copy_in_foreground(CopyOptions options, bool verbose, const Console& console,
                        const std::function<Copied(const CopyOptions&, const Console&)>& copy);

}  // namespace casement::cli
