#include <map>

#include "core/buffer_pool.h"
#include "store/volume.h"
#include "tests/store/fixture.h"

namespace casement::store::test {
namespace {

using Operations = TreeFixture;
FOR_EACH_SERVER(Operations);

TEST_P(Operations, ReadsAndWritesInEveryMode) {
  const Arena arena(8192);
  std::ranges::fill(arena.bytes(), std::byte{'a'});
  for (int mode = 0; mode < 4; ++mode) {
    if (mode == 2) use_ring();
    options.direct = mode % 2 == 1;
    restart();
    const Handle file = make_file(self, std::to_string(mode));
    const Change change = must(tree->write(self, file, 0, arena.bytes(), Stability::kData)).change;
    EXPECT_EQ(std::pair(change.before.size, change.after.size), std::pair(0UL, 8192UL));
    must(tree->write(self, file, 8191, bytes_of("bc"), Stability::kUnstable));
    EXPECT_EQ(read(file), std::string(8191, 'a') + "bc");
    for (const auto& [offset, count, end] : {std::tuple(0UL, 8192UL, false),
                                             {1, 8192, true},
                                             {8192, 1, true},
                                             {UINT64_MAX, 0, true}}) {
      const ReadResult result = must(tree->read(self, file, offset, arena.bytes()));
      EXPECT_EQ(std::pair(result.count, result.end_of_file), std::pair(count, end));
    }
    std::ranges::fill(arena.bytes(), std::byte{'a'});
    EXPECT_EQ(error_of(tree->write(self, file, INT64_MAX, bytes_of("x"), {})), EFBIG);
  }
  EXPECT_EQ(read_error(self, root), EISDIR);
}

TEST_P(Operations, LocalAndVolumeWritesShowAtOnce) {
  const Handle file = make_file(self, "f");
  put(exported / "f", "local");
  EXPECT_EQ(read(file), "local");
  const auto volume = must(Volume::open(*files, exported / "f"));
  must(volume->write(0, bytes_of("v")));
  EXPECT_EQ(read(file), "vocal");
}

TEST_P(Operations, CreateModes) {
  const NewFile exclusive{.mode = CreateMode::kExclusive, .verifier = 0xfedc'ba98'8654'3210};
  const Handle file = must(tree->create(kAlice, root, "f", exclusive)).object.handle;
  restart();
  EXPECT_EQ(must(tree->create(kAlice, root, "f", exclusive)).object.handle, file);
  EXPECT_EQ(error_of(tree->create(kBob, root, "f", exclusive)), EEXIST);
  NewFile other = exclusive;
  other.verifier ^= 1UL << 63;
  EXPECT_EQ(error_of(tree->create(kAlice, root, "f", other)), EEXIST);
  EXPECT_EQ(error_of(tree->create(kAlice, root, "f", {CreateMode::kGuarded})), EEXIST);
  EXPECT_EQ(write(kAlice, file), 0);
  EXPECT_EQ(must(tree->create(kAlice, root, "f", {})).object.attributes.size, 4U);
  const Created again =
      must(tree->create(kAlice, root, "f", {.attributes = {.mode = 0, .size = 0}}));
  EXPECT_EQ(std::pair(again.object.attributes.size, again.object.attributes.mode),
            std::pair(0UL, 0600U));
}

TEST_P(Operations, BadNamesAndTypes) {
  const Handle directory = make_directory(self, "d", 0755);
  must(tree->create(self, directory, std::string(255, 'x'), {}));
  EXPECT_EQ(error_of(tree->create(self, root, std::string(256, 'x'), {})), ENAMETOOLONG);
  EXPECT_EQ(error_of(tree->create(self, root, std::string_view("a\0b", 3), {})), EACCES);
  EXPECT_EQ(error_of(tree->lookup(self, root, "")), EACCES);
  EXPECT_EQ(error_of(tree->lookup(self, root, "missing")), ENOENT);
  EXPECT_EQ(error_of(tree->make_directory(self, root, "..", {})), EEXIST);
  EXPECT_EQ(error_of(tree->rename(self, directory, "..", root, "x")), EINVAL);
  EXPECT_EQ(error_of(tree->rename(self, root, "d", directory, "x")), EINVAL);
  EXPECT_EQ(error_of(tree->remove(self, root, "d")), EISDIR);
  EXPECT_EQ(error_of(tree->remove_directory(self, root, "d")), ENOTEMPTY);
  EXPECT_EQ(error_of(tree->make_special(self, root, "x", {FileType::kRegular})), kBadType);
}

TEST_P(Operations, SymlinksLinksAndRenames) {
  const Handle link =
      must(tree->make_symlink(kAlice, root, "s", "../far", {.mode = 0})).object.handle;
  std::string target(6, '\0');
  const Bytes room = std::as_writable_bytes(std::span(target));
  EXPECT_EQ(must(tree->read_link(link, room)).count, 6U);
  EXPECT_EQ(target, "../far");
  EXPECT_EQ(error_of(tree->read_link(link, room.first(5))), ENAMETOOLONG);

  const Handle file = make_file(kAlice, "f");
  EXPECT_EQ(must(tree->link(kAlice, file, root, "g")).file.links, 2U);
  must(tree->rename(kAlice, root, "f", root, "g"));
  EXPECT_EQ(at("f"), file);
  must(tree->rename(kAlice, root, "f", root, "s"));
  EXPECT_EQ(stat_error(link), ESTALE);
  EXPECT_EQ(at("s"), file);
}

TEST_P(Operations, TheGuardProtectsAttributes) {
  const Handle file = make_file(self, "f");
  const Time changed = must(tree->attributes(file)).changed;
  EXPECT_EQ(error_of(tree->set_attributes(self, file, {.size = 9}, Time{1, 0})), kGuardFailed);
  const Change change = must(tree->set_attributes(self, file, {.size = 9}, changed));
  EXPECT_EQ(std::pair(change.before.size, change.after.size), std::pair(0UL, 9UL));
}

TEST_P(Operations, Statistics) {
  EXPECT_EQ(must(tree->statistics(root)).total_bytes, fs::space(exported).capacity);
  EXPECT_EQ(tree->limits().max_name_bytes, 255U);
}

TEST_P(Operations, AListingOfAChangingDirectoryHasEachLastingNameOnce) {
  constexpr int kLasting = 1500;
  for (int i = 0; i < kLasting; ++i) put(exported / ("lasting" + std::to_string(i)), "");
  std::map<std::string, int> seen;
  std::optional<Object> last;
  ListRequest request{.with_objects = true};
  for (int page = 0;; ++page) {
    int room = 37;
    const Listed listed = must(tree->list(self, root, request, [&](const Entry& entry) {
      if (room-- == 0) return false;
      EXPECT_GT(entry.cookie, 2U);
      request.cookie = entry.cookie;
      if (entry.name == "..") {
        EXPECT_EQ(entry.object->handle, root);
      }
      if (entry.name.starts_with("lasting")) {
        ++seen[std::string(entry.name)];
        last = entry.object;
      }
      return true;
    }));
    if (listed.end) break;
    for (int i = 0; i < 10; ++i) put(exported / std::to_string((page * 10) + i), "");
    for (int i = 0; i < 5; ++i) fs::remove(exported / std::to_string((page * 5) + i));
    if (page == 10) restart();
  }
  EXPECT_EQ(seen.size(), size_t{kLasting});
  EXPECT_THAT(seen, testing::Each(testing::Pair(testing::_, 1)));
  EXPECT_EQ(must(tree->attributes(last->handle)).file_id, last->attributes.file_id);
  EXPECT_EQ(error_of(tree->list(self, root, {.cookie = UINT64_MAX}, {})), kBadCookie);
}

}  // namespace
}  // namespace casement::store::test
