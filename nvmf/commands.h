#pragma once

#include "nvmf/catalog.h"

// The commands of a connected queue that need nothing of the queue itself.
namespace casement::nvmf {

Task<Status> execute_io(const Subsystem& subsystem, const Controller& controller, Request& request);
Task<Status> flush_all(const Subsystem& subsystem);

Task<Status> identify(Subsystem& subsystem, const Controller& controller, Request& request);
// `local` is the address by which the host came.
Task<Status> get_log_page(Catalog& catalog, Subsystem& subsystem, Controller& controller,
                          const transport::Address& local, Request& request);

// The firmware revision: this program's version, in eight characters.
std::string firmware_revision();

}  // namespace casement::nvmf
