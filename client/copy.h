#pragma once

#include "client/endpoint.h"

namespace casement::client {

// Copies one file, with many pieces in flight: open(), run(), and whatever happened, close().
// A file takes the target's name only once it is complete.
class Copy : Pinned {
 public:
  // Each is a local path or a URL. Nothing is created yet.
  Task<Result<>> open(std::string source, std::string target);
  Task<Result<>> run();
  Task<> close();
  // Makes run() fail with ECANCELED, once the calls in flight have ended.
  void cancel();

  uint64_t copied_bytes() const { return copied_bytes_; }
  // Unknown for a pipe.
  std::optional<uint64_t> total_bytes() const { return file_.size; }
  // The connections in use, such as "tcp".
  std::string description() const;

 private:
  Result<> make_endpoint(std::string text, std::unique_ptr<Endpoint>& endpoint);
  Task<> move_all(Stability stability);
  Task<> move_piece(Buffer buffer, Bytes piece, uint64_t offset, Stability stability);
  Task<Result<>> read_piece(Bytes piece, uint64_t offset);
  Task<Result<>> write_piece(ConstBytes piece, uint64_t offset, Stability stability);
  void stop_with(Error error);
  bool stopped() const { return !outcome_; }

  Cancellation cancellation_;
  std::unique_ptr<Endpoint> source_;
  std::unique_ptr<Endpoint> target_;
  Endpoint::Source file_;
  std::optional<BufferPool> own_pool_;  // when neither end has a connection
  BufferPool* pool_ = nullptr;
  Semaphore pieces_in_flight_{64};
  Condition advanced_;
  uint64_t copied_bytes_ = 0;
  Result<> outcome_;
};

}  // namespace casement::client
