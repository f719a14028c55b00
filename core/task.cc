#include "core/task.h"

#include <sanitizer/asan_interface.h>

#include <array>

#include "core/handles.h"

namespace casement::detail {
namespace {

constexpr size_t kFrameStep = 256;
constexpr size_t kFrameClasses = 128;

struct FreeFrame {
  FreeFrame* next;
};

struct FreeFrames : Pinned {
  ~FreeFrames() {
    for (FreeFrame*& head : heads) {
      while (head != nullptr) ::operator delete(std::exchange(head, head->next));
    }
  }
  std::array<FreeFrame*, kFrameClasses> heads{};
};

thread_local FreeFrames free_frames;

}  // namespace

void* PooledFrame::operator new(size_t size) {  // NOLINT(misc-new-delete-overloads)
  const size_t index = size / kFrameStep;
  if (index >= kFrameClasses || free_frames.heads[index] == nullptr) {
    return ::operator new((index + 1) * kFrameStep);
  }
  FreeFrame*& head = free_frames.heads[index];
  ASAN_UNPOISON_MEMORY_REGION(head, size);
  return std::exchange(head, head->next);
}

void PooledFrame::operator delete(void* frame, size_t size) {
  const size_t index = size / kFrameStep;
  if (index >= kFrameClasses) {
    ::operator delete(frame);
    return;
  }
  FreeFrame*& head = free_frames.heads[index];
  head = new (frame) FreeFrame{head};
  ASAN_POISON_MEMORY_REGION(head + 1, size - sizeof(FreeFrame));
}

}  // namespace casement::detail
