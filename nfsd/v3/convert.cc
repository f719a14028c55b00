#include "nfsd/v3/convert.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

namespace casement::nfsd::v3 {
namespace {

constexpr uint32_t kNanosecondsPerSecond = 1'000'000'000;

// Version 3 can name only the years from 1970 to 2106.
nfstime3 to_nfstime(store::Time time) {
  return {static_cast<uint32_t>(std::clamp<int64_t>(time.seconds, 0, UINT32_MAX)),
          time.nanoseconds};
}

ftype3 to_ftype(store::FileType type) {
  switch (type) {
    case store::FileType::kRegular:
      return NF3REG;
    case store::FileType::kDirectory:
      return NF3DIR;
    case store::FileType::kBlockDevice:
      return NF3BLK;
    case store::FileType::kCharacterDevice:
      return NF3CHR;
    case store::FileType::kSymlink:
      return NF3LNK;
    case store::FileType::kSocket:
      return NF3SOCK;
    case store::FileType::kFifo:
      return NF3FIFO;
  }
  std::unreachable();
}

Result<> read_new_time(time_how how, const nfstime3& given, store::NewTime& time) {
  if (how == SET_TO_SERVER_TIME) time.kind = store::NewTime::Kind::kNow;
  if (how != SET_TO_CLIENT_TIME) return {};
  if (given.nseconds >= kNanosecondsPerSecond) return fail(EINVAL);
  time = {store::NewTime::Kind::kGiven, from_wire(given)};
  return {};
}

}  // namespace

post_op_fh3 to_post_op(const store::Handle& handle) { return {TRUE, {to_fh(handle)}}; }

fattr3 to_fattr(const store::Attributes& attributes) {
  return {.type = to_ftype(attributes.type),
          .mode = attributes.mode,
          .nlink = attributes.links,
          .uid = attributes.uid,
          .gid = attributes.gid,
          .size = attributes.size,
          .used = attributes.used_bytes,
          .rdev = {attributes.device_major, attributes.device_minor},
          .fsid = attributes.file_system_id,
          .fileid = attributes.file_id,
          .atime = to_nfstime(attributes.accessed),
          .mtime = to_nfstime(attributes.modified),
          .ctime = to_nfstime(attributes.changed)};
}

post_op_attr to_post_op(const store::Attributes& attributes) {
  return {TRUE, {to_fattr(attributes)}};
}

wcc_data to_wcc(const store::Change& change) {
  const wcc_attr before{change.before.size, to_nfstime(change.before.modified),
                        to_nfstime(change.before.changed)};
  return {{TRUE, {before}}, to_post_op(change.after)};
}

Result<store::NewAttributes> from_wire(const sattr3& wanted) {
  store::NewAttributes result;
  if (wanted.mode.set_it) result.mode = wanted.mode.set_mode3_u.mode & ALLPERMS;
  if (wanted.uid.set_it) result.uid = wanted.uid.set_uid3_u.uid;
  if (wanted.gid.set_it) result.gid = wanted.gid.set_gid3_u.gid;
  if (wanted.size.set_it) result.size = wanted.size.set_size3_u.size;
  // As in chown(2), -1 asks for no change.
  if (result.uid == UINT32_MAX) result.uid.reset();
  if (result.gid == UINT32_MAX) result.gid.reset();
  TRY(read_new_time(wanted.atime.set_it, wanted.atime.set_atime_u.atime, result.accessed));
  TRY(read_new_time(wanted.mtime.set_it, wanted.mtime.set_mtime_u.mtime, result.modified));
  return result;
}

}  // namespace casement::nfsd::v3
