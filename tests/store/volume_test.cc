#include "store/volume.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/loop.h>
#include <sys/ioctl.h>

#include <random>
#include <semaphore>

#include "core/buffer_pool.h"
#include "tests/store/fixture.h"

namespace casement::store::test {
namespace {

constexpr size_t kVolumeBytes = 2 * kMiB;

class VolumeFixture {
 protected:
  explicit VolumeFixture(Loop::DiskIo disk_io = Loop::DiskIo::kWorkers) : loop(disk_io) {
    put(path, "");
    fs::resize_file(path, kVolumeBytes);
  }
  ~VolumeFixture() { reset_seams(); }

  Loop loop;
  Scratch scratch;
  fs::path path = scratch.path() / "disk";
  Files files;
};

void expect_like_memory(Volume& volume) {
  const Arena arena(128 * kKiB);
  std::vector<std::byte> model(kVolumeBytes);
  std::mt19937_64 random(1);
  for (int step = 0; step < 300; ++step) {
    const size_t unit = std::array<size_t, 3>{1, 512, 4096}.at(random() % 3);
    const Bytes buffer = arena.bytes().subspan(random() % 2, round_up(random() % 60000, unit));
    const size_t offset = round_up(random() % (256 * kKiB), unit);
    const Bytes modelled = std::span(model).subspan(offset, buffer.size());
    const uint64_t kind = random() % 5;
    if (kind == 0) {
      must(volume.write_zeroes(offset, buffer.size()));
      std::ranges::fill(modelled, std::byte{});
    } else if (kind <= 2) {
      std::ranges::generate(buffer, [&] { return static_cast<std::byte>(random()); });
      must(volume.write(offset, buffer, step % 50 == 0));
      append(modelled, buffer);
    } else {
      must(volume.read(offset, buffer));
      ASSERT_TRUE(std::ranges::equal(buffer, modelled)) << "step " << step;
    }
  }
}

class VolumeModes : public testing::TestWithParam<std::tuple<Loop::DiskIo, bool>>,
                    protected VolumeFixture {
 protected:
  VolumeModes() : VolumeFixture(std::get<0>(GetParam())) {}
  void SetUp() override {
    if (std::get<0>(GetParam()) != Loop::DiskIo::kWorkers && loop.ring() == nullptr) {
      GTEST_SKIP() << "io_uring is refused here";
    }
    if (options.direct && !Fd(open(path.c_str(), O_RDONLY | O_DIRECT))) {
      GTEST_SKIP() << "the temporary folder's file system has no direct I/O";
    }
  }
  VolumeOptions options{.direct = std::get<1>(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(, VolumeModes,
                         testing::Combine(testing::Values(Loop::DiskIo::kRingIfAllowed,
                                                          Loop::DiskIo::kWorkers),
                                          testing::Bool()));

TEST_P(VolumeModes, AFileBehavesLikeMemory) {
  expect_like_memory(*must(Volume::open(files, path, options)));
}

TEST_P(VolumeModes, ABlockDeviceBehavesLikeMemory) {
  const Fd control(open("/dev/loop-control", O_RDWR));
  if (!control) GTEST_SKIP() << "a loop device needs root and /dev/loop-control";
  const Fd backing(open(path.c_str(), O_RDWR));
  loop_config config{.fd = static_cast<uint32_t>(backing.get())};
  config.info.lo_flags = LO_FLAGS_AUTOCLEAR;
  std::string name;
  Fd device;
  do {  // Another test may take the free device first.
    name = fmt::format("/dev/loop{}", ioctl(control.get(), LOOP_CTL_GET_FREE));
    device = Fd(open(name.c_str(), O_RDWR));
    if (!device) GTEST_SKIP() << "cannot open " << name;
  } while (ioctl(device.get(), LOOP_CONFIGURE, &config) < 0 && errno == EBUSY);

  const auto volume = must(Volume::open(files, name, options));
  ASSERT_EQ(must(volume->size()), kVolumeBytes);
  expect_like_memory(*volume);
  must(volume->flush());
  must(volume->discard(0, kVolumeBytes));
  EXPECT_LT(status_of(path).st_blocks, 64);
}

TEST_P(VolumeModes, AlignedAndUnalignedWritesAtOnceAllLand) {
  const auto volume = must(Volume::open(files, path, options));
  const Arena arena(kMiB);
  std::ranges::fill(arena.bytes(), std::byte{'x'});
  std::array<int, 192> errors{};
  TaskGroup group;
  size_t offset = 0;
  for (size_t i = 0; i < errors.size(); ++i) {
    const size_t length = std::array<size_t, 3>{4096, 1000, 3096}.at(i % 3);
    group.spawn(keep_error(volume->write(offset, arena.bytes().first(length)), errors.at(i)));
    offset += length;
  }
  block_on(group.join());
  EXPECT_THAT(errors, testing::Each(0));
  must(volume->flush());
  EXPECT_EQ(content_of(path).find_first_not_of('x'), offset);
}

class Volumes : public testing::Test, protected VolumeFixture {
 protected:
  std::unique_ptr<Volume> volume = must(Volume::open(files, path));
};

TEST_F(Volumes, ShortTransfersAreContinued) {
  const auto direct = Volume::open(files, path, {.direct = true});
  seams().longest_transfer = 4096;
  expect_like_memory(*volume);
}

TEST_F(Volumes, DiscardFreesSpaceAndKeepsTheSize) {
  must(volume->write(0, bytes_of(std::string(kMiB, 'x')), true));
  must(volume->discard(0, kMiB));
  EXPECT_LT(status_of(path).st_blocks, 64);
  EXPECT_EQ(must(volume->size()), kVolumeBytes);
}

TEST_F(Volumes, RefusesWhatItCannotDo) {
  EXPECT_EQ(error_of(volume->write(kVolumeBytes - 1, bytes_of("ab"))), ERANGE);
  EXPECT_EQ(error_of(volume->write_zeroes(UINT64_MAX, 2)), ERANGE);
  fs::resize_file(path, kVolumeBytes + 1);
  EXPECT_EQ(error_of(volume->write(kVolumeBytes - 1, bytes_of("ab"))), 0);
  const auto read_only = must(Volume::open(files, path, {.read_only = true}));
  EXPECT_EQ(error_of(read_only->discard(0, 1)), EROFS);
  EXPECT_THAT(Volume::open(files, scratch.path()).error().message(),
              testing::HasSubstr("regular file or a block device"));
}

TEST_F(Volumes, FlushesShareOneSyncThatStartsAfterThem) {
  std::atomic<int> syncs = 0;
  std::binary_semaphore entered(0);
  std::binary_semaphore proceed(0);
  seams().on_sync = [&](int) {
    if (++syncs > 1) return 0;
    entered.release();
    proceed.acquire();
    return 0;
  };
  std::array<int, 10> errors{};
  TaskGroup group;
  for (int& error : errors) {
    group.spawn(keep_error(volume->flush(), error));
    if (group.size() == 1) entered.acquire();
  }
  proceed.release();
  block_on(group.join());
  EXPECT_EQ(syncs, 2);
  EXPECT_THAT(errors, testing::Each(0));
}

TEST_F(Volumes, AFailedFlushKeepsFailing) {
  const uint64_t verifier = files.write_verifier();
  must(volume->write(0, bytes_of("a")));
  seams().on_sync = [](int) { return ENOSPC; };
  EXPECT_EQ(error_of(volume->flush()), ENOSPC);
  seams().on_sync = nullptr;
  EXPECT_NE(files.write_verifier(), verifier);
  EXPECT_EQ(error_of(volume->flush()), ENOSPC);
  EXPECT_EQ(error_of(volume->write(8192, bytes_of("b"), true)), EIO);
}

}  // namespace
}  // namespace casement::store::test
