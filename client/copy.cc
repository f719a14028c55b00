#include "client/copy.h"

#include <fmt/core.h>

#include <algorithm>

namespace casement::client {

Result<> Copy::make_endpoint(std::string text, std::unique_ptr<Endpoint>& endpoint) {
  if (!is_url(text)) {
    endpoint = local_endpoint(std::move(text), cancellation_);
    return {};
  }
  Result<Url> url = parse_url(text);
  TRY(url);
  endpoint = remote_endpoint(std::move(*url));
  return {};
}

Task<Result<>> Copy::open(std::string source, std::string target) {
  CO_TRY(make_endpoint(std::move(source), source_));
  CO_TRY(make_endpoint(std::move(target), target_));
  Result<Endpoint::Source> file = co_await source_->open_source();
  CO_TRY(file);
  file_ = std::move(*file);
  CO_TRY(co_await target_->open_target(file_));
  rpc::Client* connection = source_->connection();
  if (connection == nullptr) connection = target_->connection();
  pool_ = connection != nullptr ? &connection->data_pool() : &own_pool_.emplace(16 * kMiB);
  co_return Result<>();
}

Task<Result<>> Copy::run() {
  CO_TRY(co_await target_->begin());
  // What a server loses is written again, stably. A stream cannot be, so it is stable at once.
  for (const Stability stability : {Stability::kUnstable, Stability::kStable}) {
    if (!file_.size && stability == Stability::kUnstable) continue;
    co_await move_all(stability);
    if (stopped()) co_return outcome_;
    const Result<bool> kept = co_await target_->commit();
    CO_TRY(kept);
    if (stopped()) co_return outcome_;
    if (*kept) co_return co_await target_->publish();
  }
  co_return fail(EIO, fmt::format("the server lost data of {} that it was told to keep; check the "
                                  "server's disk and log",
                                  file_.name));
}

Task<> Copy::close() {
  if (target_) co_await target_->close();
  if (source_) co_await source_->close();
}

void Copy::cancel() { stop_with({ECANCELED, "the copy was interrupted"}); }

void Copy::stop_with(Error error) {
  if (!stopped()) outcome_ = std::unexpected(std::move(error));
  cancellation_.request();
  advanced_.notify_all();
}

std::string Copy::description() const {
  const rpc::Client* from = source_->connection();
  const rpc::Client* to = target_->connection();
  if (from == nullptr) return to == nullptr ? "local" : to->description();
  if (to == nullptr) return from->description();
  return fmt::format("{} to {}", from->description(), to->description());
}

// Pieces take their buffers in order, so the one that a stream waits for always has one.
Task<> Copy::move_all(Stability stability) {
  const size_t piece_bytes = std::min(source_->piece_bytes(), target_->piece_bytes());
  uint64_t end = file_.size.value_or(UINT64_MAX);
  TaskGroup pieces;
  copied_bytes_ = 0;
  for (uint64_t offset = 0; offset < end && !stopped();) {
    Buffer buffer = co_await pool_->acquire(std::min<uint64_t>(piece_bytes, end - offset));
    Bytes piece = buffer.bytes();
    if (!file_.size) {
      const Result<size_t> count = co_await source_->read(piece, offset);
      if (!count) stop_with(count.error());
      if (count.value_or(0) < piece.size()) end = offset;
      piece = piece.first(count.value_or(0));
    }
    if (piece.empty()) break;
    co_await pieces_in_flight_.acquire();
    pieces.spawn(move_piece(std::move(buffer), piece, offset, stability));
    offset += piece.size();
    // Two streams may never have to wait, and the loop has signals and timers to attend to.
    if (!file_.size) co_await Yield();
  }
  co_await pieces.join();
}

Task<> Copy::move_piece(Buffer buffer, Bytes piece, uint64_t offset, Stability stability) {
  Result<> moved;
  if (file_.size && !stopped()) moved = co_await read_piece(piece, offset);
  while (moved && target_->is_stream() && copied_bytes_ != offset && !stopped()) {
    co_await advanced_.wait();
  }
  if (moved && !stopped()) moved = co_await write_piece(piece, offset, stability);
  if (!moved) stop_with(std::move(moved.error()));
  if (!stopped()) copied_bytes_ += piece.size();
  buffer.reset();
  advanced_.notify_all();
  pieces_in_flight_.release();
}

Task<Result<>> Copy::read_piece(Bytes piece, uint64_t offset) {
  const Result<size_t> count = co_await source_->read(piece, offset);
  CO_TRY(count);
  if (*count == piece.size()) co_return Result<>();
  co_return fail(EIO, fmt::format("{} ends before its stated size; copy it when nothing is "
                                  "changing it",
                                  file_.name));
}

Task<Result<>> Copy::write_piece(ConstBytes piece, uint64_t offset, Stability stability) {
  Buffer relay;
  rpc::Client* connection = target_->connection();
  if (connection != nullptr && !connection->data_pool().holds(piece)) {
    relay = co_await connection->data_pool().acquire(piece.size());
    append(relay.bytes(), piece);
    piece = relay.bytes();
  }
  co_return co_await target_->write(piece, offset, stability);
}

}  // namespace casement::client
