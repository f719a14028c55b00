#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/handles.h"
#include "core/result.h"
#include "core/task.h"
#include "store/types.h"

namespace casement::store {

class Files;
class Objects;
class State;

// Error codes with a meaning of their own. The rest are errno values with the usual one; ESTALE
// says that a handle's object is gone, or is no longer in the export. EAGAIN says to try later.
inline constexpr int kBadHandle = EBADMSG;      // not a handle of any version that we know
inline constexpr int kGuardFailed = ECANCELED;  // set_attributes saw another change time
inline constexpr int kBadCookie = ESPIPE;
inline constexpr int kBadType = EPROTOTYPE;  // make_special was asked for an ordinary type

inline constexpr size_t kDefaultChangeCounts = 256 * kKiB;

struct TreeOptions {
  bool read_only = false;
  // Page-aligned transfers bypass the page cache, where the file system allows that.
  bool direct = false;
  // False finds objects through the persistent map even where the kernel's handles would work.
  bool kernel_handles = true;
};

// An exported directory. Any loop may call it. Arguments must stay valid until the task ends.
// Changes other than unstable writes are durable when they return.
class Tree : Pinned {
 public:
  // Blocks. `state` and `files` must outlive the tree.
  static Result<std::unique_ptr<Tree>> open(const std::filesystem::path& directory, State& state,
                                            Files& files, TreeOptions options = {});
  Tree(std::unique_ptr<Objects> objects, const Handle& root, std::filesystem::path real_path,
       bool read_only);
  ~Tree();

  const Handle& root() const { return root_; }
  const std::filesystem::path& real_path() const { return real_path_; }
  const Limits& limits() const { return limits_; }
  bool read_only() const { return read_only_; }
  // Changes that are under way still finish.
  void set_read_only(bool read_only) { read_only_ = read_only; }

  Task<Result<Attributes>> attributes(ConstBytes handle);
  Task<Result<Change>> set_attributes(const Credentials& who, ConstBytes handle,
                                      const NewAttributes& wanted,
                                      std::optional<Time> if_changed_at = {});
  Task<Result<Access>> access(const Credentials& who, ConstBytes handle, uint32_t wanted);
  Task<Result<Statistics>> statistics(ConstBytes handle);

  // The root's ".." is the root.
  Task<Result<Found>> lookup(const Credentials& who, ConstBytes directory, std::string_view name);
  // Fills `into` with the target; ENAMETOOLONG if that does not fit.
  Task<Result<ReadResult>> read_link(ConstBytes handle, Bytes into);
  // Offers entries to `take` until it returns false, which means that it did not take that one.
  // `take` runs on a worker thread while the calling task is suspended.
  using TakeEntry = std::function<bool(const Entry&)>;
  Task<Result<Listed>> list(const Credentials& who, ConstBytes directory, ListRequest request,
                            const TakeEntry& take);

  // Anything but a regular file gives EISDIR or EINVAL. Reads are short only at the end of the
  // file, and writes never are.
  Task<Result<ReadResult>> read(const Credentials& who, ConstBytes handle, uint64_t offset,
                                Bytes into);
  Task<Result<Written>> write(const Credentials& who, ConstBytes handle, uint64_t offset,
                              ConstBytes data, Stability stability);
  Task<Result<Written>> commit(const Credentials& who, ConstBytes handle);

  Task<Result<Created>> create(const Credentials& who, ConstBytes directory, std::string_view name,
                               const NewFile& file);
  Task<Result<Created>> make_directory(const Credentials& who, ConstBytes directory,
                                       std::string_view name, const NewAttributes& attributes);
  Task<Result<Created>> make_symlink(const Credentials& who, ConstBytes directory,
                                     std::string_view name, std::string_view target,
                                     const NewAttributes& attributes);
  Task<Result<Created>> make_special(const Credentials& who, ConstBytes directory,
                                     std::string_view name, const NewSpecial& special);
  Task<Result<Linked>> link(const Credentials& who, ConstBytes file, ConstBytes directory,
                            std::string_view name);
  Task<Result<Change>> remove(const Credentials& who, ConstBytes directory, std::string_view name);
  Task<Result<Change>> remove_directory(const Credentials& who, ConstBytes directory,
                                        std::string_view name);
  Task<Result<Renamed>> rename(const Credentials& who, ConstBytes from_directory,
                               std::string_view from_name, ConstBytes to_directory,
                               std::string_view to_name);

  // From now on Attributes::change grows with every change to an object, whoever makes it and
  // however soon after the last, and never goes back. It costs time, so is off until asked for.
  void track_changes();
  // For how many of the objects that changed last it keeps a count; never fewer than 2,048.
  void limit_change_counts(size_t most);

  // Whether the caller may open a regular file, by its mode and ACL alone: an owner gets no more
  // than those give. `wanted` holds kMayRead, which the right to execute also gives, or kMayModify.
  Task<Result<Attributes>> check_open(const Credentials& who, ConstBytes handle, uint32_t wanted);

  // These have the rules of read() and write(), but their changes are durable when they return.
  // EOPNOTSUPP where the file system cannot. Seeking from the size or beyond gives ENXIO.
  Task<Result<Sought>> seek(const Credentials& who, ConstBytes handle, uint64_t offset,
                            Content wanted);
  Task<Result<Change>> allocate(const Credentials& who, ConstBytes handle, uint64_t offset,
                                uint64_t length);
  Task<Result<Change>> deallocate(const Credentials& who, ConstBytes handle, uint64_t offset,
                                  uint64_t length);
  // EINVAL if the range passes the source's end, or overlaps its target in one file. A copy keeps
  // holes, and stops short after kMaxCopyBytes of data.
  Task<Result<Copied>> copy(const Credentials& who, const CopyRange& range);
  Task<Result<Copied>> clone(const Credentials& who, const CopyRange& range);

  // Extended attributes of the user namespace, named without "user.". ENODATA if one is missing,
  // E2BIG if it is too large, EOPNOTSUPP where the file system has none.
  bool has_xattrs() const { return has_xattrs_; }
  Task<Result<std::string>> get_xattr(const Credentials& who, ConstBytes handle,
                                      std::string_view name);
  // Sorted.
  Task<Result<std::vector<std::string>>> list_xattrs(const Credentials& who, ConstBytes handle);
  Task<Result<Change>> set_xattr(const Credentials& who, ConstBytes handle, std::string_view name,
                                 ConstBytes value, XattrMode mode);
  Task<Result<Change>> remove_xattr(const Credentials& who, ConstBytes handle,
                                    std::string_view name);

 private:
  std::unique_ptr<Objects> objects_;
  Handle root_;
  std::filesystem::path real_path_;
  Limits limits_;
  std::atomic<bool> read_only_;
  bool has_xattrs_;
};

}  // namespace casement::store
