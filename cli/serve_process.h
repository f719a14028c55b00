#pragma once

#include <filesystem>

#include "core/handles.h"
#include "core/result.h"

// What a server needs of its process, whatever it serves.
namespace casement::cli {

// Holds back SIGTERM and SIGINT. Construct it before any thread starts, so that all inherit that.
class StopSignals {
 public:
  StopSignals();

  // Runs the current loop until one of them has arrived.
  void wait() const;

 private:
  Fd signals_;
};

// Takes all the descriptors and lockable memory that the process may, and turns the signals for a
// broken connection and an oversized file into plain errors.
void prepare_process();

unsigned default_threads();

// Differs for each export, and never changes for one. Serving only blocks is the empty path.
Result<std::filesystem::path> default_state_directory(const std::filesystem::path& real_export);

}  // namespace casement::cli
