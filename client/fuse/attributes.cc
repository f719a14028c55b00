#include "client/fuse/operations.h"

namespace casement::fuse {
namespace {

nfs::Changes changes_in(const struct stat& wanted, int which) {
  const auto has = [which](int bit) { return (which & bit) != 0; };
  const auto time = [](timespec from) {
    return nfs::Time{from.tv_sec, static_cast<uint32_t>(from.tv_nsec)};
  };
  nfs::Changes changes;
  if (has(FUSE_SET_ATTR_MODE)) changes.mode = wanted.st_mode & ALLPERMS;
  if (has(FUSE_SET_ATTR_UID)) changes.uid = wanted.st_uid;
  if (has(FUSE_SET_ATTR_GID)) changes.gid = wanted.st_gid;
  if (has(FUSE_SET_ATTR_SIZE)) changes.size = wanted.st_size;
  if (has(FUSE_SET_ATTR_ATIME)) changes.accessed = time(wanted.st_atim);
  if (has(FUSE_SET_ATTR_MTIME)) changes.modified = time(wanted.st_mtim);
  if (has(FUSE_SET_ATTR_ATIME_NOW)) changes.accessed = nfs::kNow;
  if (has(FUSE_SET_ATTR_MTIME_NOW)) changes.modified = nfs::kNow;
  return changes;
}

Outcome reply_with_attributes(Request& request, nfs::Call<nfs::Attributes> call) {
  const nfs::Result<nfs::Attributes> attributes = co_await std::move(call);
  CO_TRY(attributes);
  const struct stat status = status_of(*attributes);
  fuse_reply_attr(request.take(), &status, kAttributeSeconds);
  co_return {};
}

}  // namespace

Outcome get_attributes(Request& request, fuse_ino_t number, Info /*info*/) {
  FileSystem& fs = request.fs;
  return reply_with_attributes(request,
                               fs.client.attributes(fs.handle(number), request.as_caller()));
}

Outcome set_attributes(Request& request, fuse_ino_t number, struct stat wanted, int which,
                       Info info) {
  FileSystem& fs = request.fs;
  const nfs::Changes changes = changes_in(wanted, which);
  const auto open = fs.files.find(info.fh);
  return reply_with_attributes(
      request, changes.size && open != fs.files.end()
                   ? fs.client.change(open->second.file, changes, request.as_opener())
                   : fs.client.change(fs.handle(number), changes, request.as_caller()));
}

Outcome check_access(Request& request, fuse_ino_t number, int mask) {
  co_return co_await request.fs.client.access(request.fs.handle(number), mask, request.as_caller());
}

Outcome read_link(Request& request, fuse_ino_t number) {
  FileSystem& fs = request.fs;
  const auto target = co_await fs.client.read_link(fs.handle(number), request.as_caller());
  CO_TRY(target);
  if (target->size() >= PATH_MAX) co_return refuse(ENAMETOOLONG);
  fuse_reply_readlink(request.take(), target->c_str());
  co_return {};
}

Outcome get_space(Request& request, fuse_ino_t number) {
  FileSystem& fs = request.fs;
  const auto space = co_await fs.client.space(fs.handle(number), request.as_caller());
  CO_TRY(space);
  const struct statvfs status{.f_bsize = kMostRequestBytes,
                              .f_frsize = kKiB,
                              .f_blocks = space->total_bytes / kKiB,
                              .f_bfree = space->free_bytes / kKiB,
                              .f_bavail = space->available_bytes / kKiB,
                              .f_files = space->total_files,
                              .f_ffree = space->free_files,
                              .f_favail = space->available_files,
                              .f_namemax = fs.client.connection().name_bytes};
  fuse_reply_statfs(request.take(), &status);
  co_return {};
}

}  // namespace casement::fuse
