#include "tests/store/fixture.h"

#include <fstream>
#include <sstream>

namespace casement::store::test {

void put(const fs::path& path, std::string_view content) { std::ofstream(path) << content; }

std::string content_of(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

struct stat status_of(const fs::path& path) {
  struct stat status{};
  EXPECT_EQ(lstat(path.c_str(), &status), 0) << path;
  return status;
}

bool holds_open(std::string_view text) {
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (fs::read_symlink(entry, closed).native().contains(text)) return true;
  }
  return false;
}

Scratch::Scratch() {
  std::string name = fs::temp_directory_path() / "casement-store-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_errno("mkdtemp");
  path_ = name;
}

Scratch::~Scratch() {
  std::error_code error;
  fs::remove_all(path_, error);
}

std::string server_name(const testing::TestParamInfo<Server>& info) {
  constexpr std::array kNames{"RootWithKernelHandles", "RootWithMap", "Ordinary"};
  return kNames.at(std::to_underlying(info.param));
}

void TreeFixture::become(uid_t uid) {
  ASSERT_EQ(setresuid(0, 0, 0), 0);
  ASSERT_EQ(setresgid(uid, uid, 0), 0);
  ASSERT_EQ(setresuid(uid, uid, 0), 0);
}

void TreeFixture::SetUp() {
  if (privileged() && !run_as_root) GTEST_SKIP() << "a privileged server needs root";
  if (!privileged() && run_as_root) become(40000);
  umask(022);
  self = {geteuid(), getegid()};
  options.kernel_handles = GetParam() != Server::kRootWithMap;
  scratch.emplace();
  exported = scratch->path() / "export";
  // Its name begins with the export's.
  outside = scratch->path() / "export-not";
  fs::create_directory(exported);
  fs::create_directory(outside);
  fs::permissions(exported, fs::perms::all);
  start();
}

void TreeFixture::TearDown() {
  stop();
  reset_seams();
  if (run_as_root) become(0);
}

void TreeFixture::start() {
  state = must(State::open(scratch->path() / "state"));
  files.emplace(cached_descriptors);
  tree = must(Tree::open(exported, *state, *files, options));
  root = tree->root();
}

void TreeFixture::stop() {
  tree.reset();
  files.reset();
  state.reset();
}

void TreeFixture::use_ring() { loop.emplace(Loop::DiskIo::kRingIfAllowed); }

Handle TreeFixture::at(const fs::path& path) {
  Handle handle = root;
  for (const auto& name : path)
    handle = must(tree->lookup(kRoot, handle, name.native())).object.handle;
  return handle;
}

Handle TreeFixture::make_file(const Credentials& who, std::string_view name, uint32_t mode) {
  return must(tree->create(who, root, name, {CreateMode::kGuarded, {.mode = mode}})).object.handle;
}

Handle TreeFixture::make_directory(const Credentials& who, std::string_view name, uint32_t mode) {
  return must(tree->make_directory(who, root, name, {.mode = mode})).object.handle;
}

int TreeFixture::write(const Credentials& who, const Handle& file, std::string_view text) {
  return error_of(tree->write(who, file, 0, bytes_of(text), Stability::kUnstable));
}

int TreeFixture::read_error(const Credentials& who, const Handle& file) {
  std::array<std::byte, 16> buffer{};
  return error_of(tree->read(who, file, 0, buffer));
}

std::string TreeFixture::read(const Handle& file) {
  std::string text(64 * kKiB, '\0');
  text.resize(must(tree->read(kRoot, file, 0, std::as_writable_bytes(std::span(text)))).count);
  return text;
}

int TreeFixture::set(const Credentials& who, const Handle& object, const NewAttributes& wanted) {
  return error_of(tree->set_attributes(who, object, wanted));
}

}  // namespace casement::store::test
