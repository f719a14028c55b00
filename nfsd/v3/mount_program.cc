#include "nfsd/v3/mount_program.h"

#include <rpc/mount3.h>

#include <algorithm>
#include <filesystem>

namespace casement::nfsd::v3 {
namespace {

// More than XDR adds to one string in a list: its length, its padding and the list's markers.
constexpr size_t kFramingBytes = 24;

mountstat3 mount_status_for(int error) {
  switch (error) {
    case ENOENT:
    case ESTALE:
      return MNT3ERR_NOENT;
    case EACCES:
    case EPERM:
    case EINVAL:
    case EXDEV:
      return MNT3ERR_ACCES;
    case ENOTDIR:
      return MNT3ERR_NOTDIR;
    case ENAMETOOLONG:
      return MNT3ERR_NAMETOOLONG;
    default:
      return MNT3ERR_IO;
  }
}

std::vector<std::string> names_in(const std::filesystem::path& path) {
  std::vector<std::string> names;
  for (const std::filesystem::path& name : path.relative_path()) {
    if (!name.empty() && name != ".") names.push_back(name.string());
  }
  return names;
}

// A path starts at the export's root, unless it begins with the export's real path.
Task<Result<store::Handle>> find_directory(store::Tree& tree, const store::Credentials& who,
                                           std::string_view path) {
  if (path.size() > MNTPATHLEN) co_return fail(ENAMETOOLONG);
  std::vector<std::string> names = names_in(path);
  const std::vector<std::string> prefix = names_in(tree.real_path());
  if (const auto [rest, unmatched] = std::ranges::mismatch(names, prefix);
      unmatched == prefix.end()) {
    names.erase(names.begin(), rest);
  }
  store::Handle directory = tree.root();
  for (const std::string& name : names) {
    auto found = co_await tree.lookup(who, directory.bytes(), name);
    CO_TRY(found);
    if (found->object.attributes.type != store::FileType::kDirectory) co_return fail(ENOTDIR);
    directory = found->object.handle;
  }
  co_return directory;
}

}  // namespace

MountProgram::MountProgram(const Export& exported)
    : Program(MOUNT_PROGRAM, MOUNT_V3), export_(exported) {}

Task<rpc::Outcome> MountProgram::serve(rpc::Call& call) {
  dirpath path{};
  switch (call.header.procedure.number) {
    case MOUNTPROC3_MNT:
      if (!call.arguments.get(xdr_dirpath, path)) co_return rpc::Outcome::kGarbageArguments;
      co_await mount(call, rpc::text_of(path));
      break;
    case MOUNTPROC3_DUMP:
      co_await list_mounts(call);
      break;
    case MOUNTPROC3_UMNT:
      if (!call.arguments.get(xdr_dirpath, path)) co_return rpc::Outcome::kGarbageArguments;
      forget(call.peer.remote.host_text(), rpc::text_of(path));
      break;
    case MOUNTPROC3_UMNTALL:
      forget(call.peer.remote.host_text(), std::nullopt);
      break;
    case MOUNTPROC3_EXPORT:
      co_await list_exports(call);
      break;
    default:
      co_return rpc::Outcome::kProcedureUnavailable;
  }
  co_return rpc::Outcome::kSuccess;
}

Task<> MountProgram::mount(rpc::Call& call, std::string_view path) {
  const Caller caller(call.header.credentials, export_.options);
  const auto directory = co_await find_directory(export_.tree, caller.credentials(), path);
  if (!directory) {
    call.results.put(xdr_mountstat3, mount_status_for(directory.error().code));
    co_return;
  }
  remember({call.peer.remote.host_text(), std::string(path)});
  call.results.put(xdr_mountres3, {MNT3_OK, {{rpc::view_of(directory->bytes())}}});
  constexpr std::array<uint32_t, 2> kFlavors{AUTH_SYS, AUTH_NONE};
  call.results.put(kFlavors.size());
  for (const uint32_t flavor : kFlavors) call.results.put(flavor);
}

Task<> MountProgram::list_mounts(rpc::Call& call) {
  const std::deque<Mount> listed = mounts();
  size_t room = kFramingBytes;
  for (const Mount& mount : listed) room += mount.host.size() + mount.path.size() + kFramingBytes;
  co_await call.reserve(room);
  for (const Mount& mount : listed) {
    call.results.put(TRUE);
    call.results.put(xdr_mountbody, {rpc::view_of(mount.host), rpc::view_of(mount.path)});
  }
  call.results.put(FALSE);
}

Task<> MountProgram::list_exports(rpc::Call& call) const {
  std::string_view path = export_.tree.real_path().native();
  if (path.size() > MNTPATHLEN) path = "/";
  const std::vector<std::string>& clients = export_.options.allowed_clients;
  size_t room = path.size() + kFramingBytes;
  for (const std::string& client : clients) room += client.size() + kFramingBytes;
  co_await call.reserve(std::min(room, rpc::kMaxTransferBytes));
  call.results.put(TRUE);
  call.results.put(xdr_exportnode, {rpc::view_of(path)});
  for (const std::string& client : clients) {
    call.results.put(TRUE);
    call.results.put(xdr_groupnode, {rpc::view_of(client)});
  }
  call.results.put(FALSE);  // no more groups
  call.results.put(FALSE);  // no more exports
}

void MountProgram::remember(Mount mount) {
  const std::scoped_lock lock(mutex_);
  std::erase(mounts_, mount);
  if (mounts_.size() == kMaxListedMounts) mounts_.pop_front();
  mounts_.push_back(std::move(mount));
}

void MountProgram::forget(const std::string& host, std::optional<std::string_view> path) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(mounts_, [&](const Mount& mount) {
    return mount.host == host && (!path || mount.path == *path);
  });
}

std::deque<MountProgram::Mount> MountProgram::mounts() {
  const std::scoped_lock lock(mutex_);
  return mounts_;
}

}  // namespace casement::nfsd::v3
