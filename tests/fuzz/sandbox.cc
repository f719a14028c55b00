#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>

#include "core/result.h"
#include "tests/fuzz/target.h"

namespace casement::fuzz {
namespace {

void become_root_of_namespace(uid_t uid, gid_t gid) {
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << "0 " << uid << " 1";
  std::ofstream("/proc/self/gid_map") << "0 " << gid << " 1";
}

void confine_files() {
  const std::filesystem::path here = std::filesystem::current_path();
  const std::filesystem::path scratch = here / "scratch/";
  std::filesystem::create_directory(scratch);
  mount_attr frozen{.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
  mount_attr thawed{.attr_clr = MOUNT_ATTR_RDONLY};
  if (mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &frozen, sizeof frozen) != 0 ||
      mount(here.c_str(), here.c_str(), nullptr, MS_BIND, nullptr) != 0 ||
      mount_setattr(AT_FDCWD, here.c_str(), 0, &thawed, sizeof thawed) != 0 ||
      mount("scratch", scratch.c_str(), "tmpfs", MS_NODEV | MS_NOSUID, "size=32m,nr_inodes=8k") !=
          0) {
    throw_errno("cannot confine the fuzzer's files");
  }
  std::filesystem::current_path(here);
  for (const char* name : {"TMPDIR", "TEST_TMPDIR"}) setenv(name, scratch.c_str(), 1);
}

}  // namespace

bool enter_sandbox() {
  const uid_t uid = geteuid();
  const gid_t gid = getegid();
  if (unshare(CLONE_NEWNS | CLONE_NEWNET | (uid == 0 ? 0 : CLONE_NEWUSER)) != 0) return false;
  if (uid != 0) become_root_of_namespace(uid, gid);
  confine_files();
  const Fd control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const ifreq up{{"lo"}, {.ifru_flags = IFF_UP}};
  if (ioctl(control.get(), SIOCSIFFLAGS, &up) != 0) throw_errno("cannot bring up loopback");
  return true;
}

}  // namespace casement::fuzz
