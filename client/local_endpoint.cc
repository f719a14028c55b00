#include <fcntl.h>
#include <fmt/core.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include <filesystem>

#include "client/endpoint.h"
#include "core/disk.h"
#include "core/workers.h"

namespace casement::client {
namespace {

namespace fs = std::filesystem;

// Where the symlinks at the end of a path lead, though nothing may be there yet. None if they pass
// through /proc, as /dev/stdout does: those name an open file, which a rename would not reach.
std::optional<fs::path> final_name(fs::path path) {
  std::error_code error;
  while (fs::is_symlink(path, error)) {
    const fs::path directory = fs::canonical(fs::absolute(path, error).parent_path(), error);
    if (directory.native().starts_with("/proc/")) return std::nullopt;
    path = directory / fs::read_symlink(path, error);
  }
  return path;
}

class LocalEndpoint final : public Endpoint {
 public:
  LocalEndpoint(std::string path, Cancellation& cancellation)
      : path_(std::move(path)), cancellation_(cancellation) {}

  Task<Result<Source>> open_source() override {
    co_return co_await offload([&] { return open_for_reading(); });
  }

  Task<Result<size_t>> read(Bytes into, uint64_t offset) override {
    size_t done = 0;
    while (done < into.size()) {
      const Bytes rest = into.subspan(done);
      const auto now = [&] { return ::read(fd_.get(), rest.data(), rest.size()); };
      auto step = stream_ ? when_ready(EPOLLIN, now) : disk::read(fd_.get(), rest, offset + done);
      const Result<size_t> count = co_await step;
      if (!count) co_return failure("read", count.error().code);
      if (*count == 0) break;
      done += *count;
    }
    co_return done;
  }

  Task<Result<>> open_target(const Source& source) override {
    mode_ = mode_for_copy(source.mode);
    co_return co_await offload([&] { return find_target(source.name); });
  }

  Task<Result<>> begin() override {
    if (!final_name_) co_return Result<>();
    co_return co_await offload([&] { return create_draft(); });
  }

  Task<Result<>> write(ConstBytes data, uint64_t offset, Stability /*stability*/) override {
    while (!data.empty()) {
      const auto now = [&] { return ::write(fd_.get(), data.data(), data.size()); };
      auto step = stream_ ? when_ready(EPOLLOUT, now) : disk::write(fd_.get(), data, offset);
      const Result<size_t> count = co_await step;
      if (!count) co_return failure("write", count.error().code);
      if (*count == 0) co_return failure("write", ENOSPC);
      data = data.subspan(*count);
      offset += *count;
    }
    co_return Result<>();
  }

  Task<Result<bool>> commit() override { co_return true; }

  Task<Result<>> publish() override {
    co_return co_await offload([&] { return finish_writing(); });
  }

  Task<> close() override {
    fd_ = Fd();
    if (!draft_.empty()) co_await offload([&] { unlink(draft_.c_str()); });
  }

  bool is_stream() const override { return stream_; }
  size_t piece_bytes() const override { return rpc::kMaxTransferBytes; }
  rpc::Client* connection() const override { return nullptr; }

 private:
  std::unexpected<Error> failure(std::string_view action, int code = errno) const {
    return fail(code,
                fmt::format("cannot {} {}: {}", action, path_.native(),
                            code == EISDIR ? "it is a directory; name a file" : errno_text(code)));
  }

  // Opening a FIFO waits for its other end, so the descriptor becomes non-blocking only afterwards.
  void treat_as_stream() {
    stream_ = true;
    fcntl(fd_.get(), F_SETFL, O_NONBLOCK);
  }

  template <class Call>
  Task<Result<size_t>> when_ready(uint32_t events, Call call) {
    while (!cancellation_.requested) {
      const ssize_t count = call();
      if (count >= 0) co_return static_cast<size_t>(count);
      if (errno != EAGAIN) co_return fail(errno);
      const Watch watch(fd_.get(), events, [this] { cancellation_.changed.notify_all(); });
      co_await cancellation_.changed.wait();
    }
    co_return fail(ECANCELED);
  }

  Result<Source> open_for_reading() {
    fd_ = Fd(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
    struct stat status{};
    if (!fd_ || fstat(fd_.get(), &status) != 0) return failure("read");
    if (S_ISDIR(status.st_mode)) return failure("read", EISDIR);
    Source source{path_.filename(), status.st_mode};
    if (S_ISBLK(status.st_mode)) status.st_size = lseek(fd_.get(), 0, SEEK_END);
    // Files in /proc claim to be empty, and are not.
    if ((S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)) && status.st_size > 0) {
      source.size = status.st_size;
    } else {
      treat_as_stream();
    }
    return source;
  }

  Result<> find_target(const std::string& source_name) {
    std::error_code ignored;
    if (fs::is_directory(path_, ignored)) path_ /= source_name;
    struct stat status{};
    if (stat(path_.c_str(), &status) == 0) {
      replaced_ = status;
      mode_ = status.st_mode & kPermissionBits;
      // A rename would replace even a protected file.
      if (faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0) return failure("write");
    } else if (errno != ENOENT || !path_.has_filename()) {
      return failure("write");
    }
    if (!replaced_ || S_ISREG(status.st_mode)) final_name_ = final_name(path_);
    if (final_name_) return {};
    fd_ = Fd(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
    if (!fd_) return failure("write");
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode)) treat_as_stream();
    // Never truncated, as it may be the source too: what is sent to an open file is added to it.
    if (S_ISREG(status.st_mode)) {
      stream_ = true;
      lseek(fd_.get(), 0, SEEK_END);
    }
    return {};
  }

  Result<> create_draft() {
    const fs::path draft = final_name_->parent_path() / new_draft_name();
    fd_ = Fd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kDraftMode));
    if (!fd_) return failure("create");
    draft_ = draft;
    return {};
  }

  Result<> finish_writing() {
    if (!draft_.empty()) {
      // Some file systems have no modes. Only root may keep an owner, and only a member a group.
      std::ignore = fchmod(fd_.get(), mode_);
      if (replaced_) {
        std::ignore = fchown(fd_.get(), static_cast<uid_t>(-1), replaced_->st_gid);
        std::ignore = fchown(fd_.get(), replaced_->st_uid, static_cast<gid_t>(-1));
      }
    }
    if (::close(fd_.release()) != 0) return failure("write");
    if (!draft_.empty() && rename(draft_.c_str(), final_name_->c_str()) != 0) {
      return failure("write");
    }
    draft_.clear();
    return {};
  }

  fs::path path_;
  Cancellation& cancellation_;
  Fd fd_;
  bool stream_ = false;
  uint32_t mode_ = 0;
  std::optional<struct stat> replaced_;
  std::optional<fs::path> final_name_;  // none for a target that is written in place
  fs::path draft_;
};

}  // namespace

std::unique_ptr<Endpoint> local_endpoint(std::string path, Cancellation& cancellation) {
  return std::make_unique<LocalEndpoint>(std::move(path), cancellation);
}

}  // namespace casement::client
