#pragma once

#include <string>

#include "core/result.h"

// The client's commands. Each prints its own output, and runs a loop if it needs one.
namespace casement::cli {

struct CopyArguments {
  std::string source;
  std::string target;
  bool verbose = false;
};

Result<> copy_file(const CopyArguments& arguments);
Result<> list_names(const std::string& url);
Result<> describe_devices();

}  // namespace casement::cli
