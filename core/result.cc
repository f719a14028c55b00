#include "core/result.h"

#include <system_error>

namespace casement {

std::string Error::message() const { return detail.empty() ? errno_text(code) : detail; }

std::string errno_text(int code) { return std::generic_category().message(code); }

void throw_errno(const char* what) {
  throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace casement
