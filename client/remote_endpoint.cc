#include <fmt/core.h>

#include "client/endpoint.h"
#include "client/session.h"
#include "core/log.h"

namespace casement::client {
namespace {

Result<> require_regular(const Node& node) {
  if (node.attributes.type == FileType::kRegular) return {};
  if (node.attributes.type == FileType::kDirectory) {
    return fail(EISDIR, "it is a directory; name a file");
  }
  return fail(EINVAL, "it is not a regular file, and NFS carries no other kind's data");
}

class RemoteEndpoint final : public Endpoint {
 public:
  explicit RemoteEndpoint(Url url) : url_(std::move(url)) {}

  Task<Result<Source>> open_source() override {
    CO_TRY(co_await connect());
    piece_bytes_ = nfs().limits().read_bytes;
    co_return explained("read", co_await find_source());
  }

  Task<Result<size_t>> read(Bytes into, uint64_t offset) override {
    co_return explained("read", co_await nfs().read(file_, into, offset));
  }

  Task<Result<>> open_target(const Source& source) override {
    CO_TRY(co_await connect());
    piece_bytes_ = nfs().limits().write_bytes;
    co_return explained("write", co_await find_target(source));
  }

  Task<Result<>> begin() override {
    const std::string name = new_draft_name();
    const Result<Handle> file = co_await nfs().create(target_.directory, name, kDraftMode);
    CO_TRY(explained("create", file));
    file_ = *file;
    draft_ = name;
    if (!target_.node) co_return Result<>();
    // A rename would replace even a protected file. Asking only now lets a read-only export say so.
    const Result<bool> allowed = co_await nfs().may_modify(target_.node->handle);
    CO_TRY(explained("write", allowed));
    co_return explained("write", *allowed ? Result<>() : fail(EACCES));
  }

  Task<Result<>> write(ConstBytes data, uint64_t offset, Stability stability) override {
    co_return explained("write",
                        co_await nfs().write(file_, data, offset, stability, uncommitted_));
  }

  Task<Result<bool>> commit() override {
    if (uncommitted_.any()) CO_TRY(explained("write", co_await nfs().commit(file_, uncommitted_)));
    co_return !std::exchange(uncommitted_, {}).lost();
  }

  Task<Result<>> publish() override {
    AttributeChanges changes{.mode = mode_};
    CO_TRY(explained("set the mode of", co_await nfs().change(file_, changes)));
    if (target_.node) {
      // Only root may keep a replaced file's owner, and only a member its group.
      changes = {.gid = target_.node->attributes.gid};
      (void)co_await nfs().change(file_, changes);
      changes = {.uid = target_.node->attributes.uid};
      (void)co_await nfs().change(file_, changes);
    }
    const Handle& directory = target_.directory;
    CO_TRY(explained("write", co_await nfs().rename(directory, draft_, directory, target_.name)));
    draft_.clear();
    co_return Result<>();
  }

  Task<> close() override {
    if (!session_) co_return;
    if (!draft_.empty()) {
      const Result<> removed = co_await nfs().remove(target_.directory, draft_);
      if (!removed) log::warning("{} may remain beside {}; delete it", draft_, url_.path);
    }
    co_await session_->close();
  }

  bool is_stream() const override { return false; }
  size_t piece_bytes() const override { return piece_bytes_; }
  rpc::Client* connection() const override { return &session_->connection(); }

 private:
  const Nfs3& nfs() const { return session_->nfs(); }

  template <class T>
  Result<T> explained(std::string_view action, Result<T> result) const {
    if (result) return result;
    return session_->explain(action, url_.path, result.error());
  }

  Task<Result<>> connect() {
    Result<std::unique_ptr<Session>> session = co_await Session::open(url_);
    CO_TRY(session);
    session_ = std::move(*session);
    co_return Result<>();
  }

  Task<Result<Source>> find_source() {
    const Result<Location> location = co_await session_->locate(url_.path);
    CO_TRY(location);
    if (!location->node) co_return fail(ENOENT);
    const Node& node = *location->node;
    CO_TRY(require_regular(node));
    file_ = node.handle;
    co_return Source{split_path(url_.path).back(), node.attributes.mode, node.attributes.size};
  }

  Task<Result<>> find_target(const Source& source) {
    Result<Location> location = co_await session_->locate(url_.path);
    if (location && location->node && location->node->attributes.type == FileType::kDirectory) {
      url_.path.append(url_.path.ends_with('/') ? "" : "/").append(source.name);
      location = co_await session_->locate(url_.path);
    }
    CO_TRY(location);
    target_ = std::move(*location);
    if (source.size > nfs().limits().file_bytes) {
      co_return fail(EFBIG, fmt::format("the server's files hold at most {} bytes; split this one",
                                        nfs().limits().file_bytes));
    }
    mode_ = mode_for_copy(source.mode);
    if (!target_.node) co_return Result<>();
    CO_TRY(require_regular(*target_.node));
    mode_ = target_.node->attributes.mode & kPermissionBits;
    co_return Result<>();
  }

  Url url_;
  std::unique_ptr<Session> session_;
  size_t piece_bytes_ = 0;
  Handle file_;
  Location target_;
  uint32_t mode_ = 0;
  std::string draft_;
  Uncommitted uncommitted_;
};

}  // namespace

std::unique_ptr<Endpoint> remote_endpoint(Url url) {
  return std::make_unique<RemoteEndpoint>(std::move(url));
}

}  // namespace casement::client
