#pragma once

#include <cstddef>
#include <vector>

namespace casement::transport {

// Objects by index, reusing those that were released.
template <class T>
class Slots {
 public:
  size_t take() {
    if (free_.empty()) {
      objects_.emplace_back();
      return objects_.size() - 1;
    }
    const size_t index = free_.back();
    free_.pop_back();
    return index;
  }
  void release(size_t index) { free_.push_back(index); }
  void empty_all() {
    for (T& object : objects_) object = T();
  }
  T& operator[](size_t index) { return objects_[index]; }

 private:
  std::vector<T> objects_;
  std::vector<size_t> free_;
};

}  // namespace casement::transport
