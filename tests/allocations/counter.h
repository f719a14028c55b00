#pragma once

#include <cstddef>

// A program that links casement_allocations has an operator new that counts its calls.
namespace casement::allocations {

size_t by_this_thread();
size_t by_other_threads();

}  // namespace casement::allocations
