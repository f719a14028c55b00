#pragma once

#include "core/buffer_pool.h"
#include "transport/endpoint.h"
#include "transport/region.h"

namespace casement::bench {

template <class T>
T or_throw(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// An RDMA connection on bare verbs. Once connected it needs no loop, so any one thread may use it.
class RawClient : Pinned {
 public:
  static constexpr size_t kSlots = 32;

  RawClient(const transport::Address& server, ConstBytes private_data);
  ~RawClient();

  // Each slot has a page for its request, and a page that the server may read and write.
  Bytes request_page(size_t slot) const { return page(kSlots + slot); }
  Bytes data_page(size_t slot) const { return page((2 * kSlots) + slot); }
  uint32_t remote_key() const { return region_.remote_key(); }

  void send(ConstBytes request);
  // Empty if none has come. It lasts until the next send.
  ConstBytes take_reply();
  // Runs the current loop until the reply comes.
  ConstBytes call(ConstBytes request);

 private:
  Bytes page(size_t index) const { return memory_.bytes().subspan(index * kPageBytes, kPageBytes); }
  void post_receive(size_t index);

  Arena memory_{3 * kSlots * kPageBytes};
  std::shared_ptr<transport::Device> device_;
  transport::Region region_;
  Owned<ibv_cq, ibv_destroy_cq> completions_;
  std::unique_ptr<transport::Endpoint> endpoint_;
};

}  // namespace casement::bench
