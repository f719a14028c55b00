#pragma once

#include <cerrno>
#include <expected>
#include <string>
#include <utility>

namespace casement {

// Why an operation failed. Data paths set only the code, which allocates nothing.
struct Error {
  int code = 0;        // an errno value
  std::string detail;  // cause and remedy, for a person

  // The detail if there is one, else the code in words.
  std::string message() const;
};

template <class T = void>
using Result = std::expected<T, Error>;

inline std::unexpected<Error> fail(int code, std::string detail = {}) {
  return std::unexpected(Error{code, std::move(detail)});
}

std::string errno_text(int code);

// For calls that fail only when the process is out of memory or descriptors. A server catches it
// where it takes a connection.
[[noreturn]] void throw_errno(const char* what);

}  // namespace casement

// Returns early with the error of a Result. CO_TRY is the form for coroutines.
#define CASEMENT_PROPAGATE(keyword, ...)                      \
  do {                                                        \
    auto&& propagated = (__VA_ARGS__);                        \
    if (!propagated) {                                        \
      keyword std::unexpected(std::move(propagated.error())); \
    }                                                         \
  } while (false)
#define TRY(...) CASEMENT_PROPAGATE(return, __VA_ARGS__)
#define CO_TRY(...) CASEMENT_PROPAGATE(co_return, __VA_ARGS__)
