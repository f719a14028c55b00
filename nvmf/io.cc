// The NVM command set.
#include "core/log.h"
#include "nvmf/commands.h"

namespace casement::nvmf {
namespace {

constexpr size_t kMaxDatasetBytes = 256 * sizeof(DatasetRange);

struct Extent {
  uint64_t offset;
  uint64_t length;
};

std::optional<Extent> extent_in(const Namespace& disk, uint64_t first, uint64_t count) {
  const uint64_t blocks = disk.blocks.load(std::memory_order_relaxed);
  if (count > blocks || first > blocks - count) return std::nullopt;
  return Extent{first * disk.options.block_bytes, count * disk.options.block_bytes};
}

std::optional<Extent> extent_of(const Namespace& disk, const Command& command) {
  return extent_in(disk, (uint64_t{command.word11} << 32) | command.word10,
                   bits(command.word12, 0, 16) + 1);
}

bool must_be_durable(const Controller& controller, const Command& command) {
  const bool force_unit_access = bits(command.word12, 30) != 0;
  return force_unit_access || !controller.caches_writes();
}

Status status_of(Namespace& disk, const Result<>& result, Status otherwise) {
  if (result) return Status::kSuccess;
  const int code = result.error().code;
  if (code == ERANGE) return Status::kOutOfRange;
  if (disk.last_logged_error.exchange(code) != code) {
    log::error(
        "I/O on {} failed: {}; check the disk and its free space, and after a failed flush restart "
        "the server",
        disk.options.path.native(), result.error().message());
  }
  return code == ENOSPC || code == EDQUOT ? Status::kCapacityExceeded : otherwise;
}

Task<Status> flush_disk(Namespace& disk) {
  if (disk.options.volume.read_only) co_return Status::kSuccess;
  const Result<> flushed = co_await disk.volume->flush();
  co_return status_of(disk, flushed, Status::kWriteFault);
}

Task<Status> read_blocks(Namespace& disk, Request& request) {
  const auto extent = extent_of(disk, request.command);
  if (!extent) co_return Status::kOutOfRange;
  Status status = co_await request.prepare_output(extent->length);
  // Such a read must come from the medium, so what is cached has to get there first.
  if (status == Status::kSuccess && bits(request.command.word12, 30) != 0) {
    status = co_await flush_disk(disk);
  }
  if (status != Status::kSuccess) co_return status;
  const Result<> read = co_await disk.volume->read(extent->offset, request.output);
  disk.reads.count(extent->length);
  co_return status_of(disk, read, Status::kReadError);
}

Task<Status> write_blocks(Namespace& disk, const Controller& controller, Request& request) {
  if (disk.options.volume.read_only) co_return Status::kWriteProtected;
  const auto extent = extent_of(disk, request.command);
  if (!extent) co_return Status::kOutOfRange;
  const Status status = co_await request.receive(extent->length);
  if (status != Status::kSuccess) co_return status;
  const Result<> written = co_await disk.volume->write(
      extent->offset, request.input, must_be_durable(controller, request.command));
  disk.writes.count(extent->length);
  co_return status_of(disk, written, Status::kWriteFault);
}

Task<Status> write_zeroes(Namespace& disk, const Controller& controller, const Command& command) {
  if (disk.options.volume.read_only) co_return Status::kWriteProtected;
  const auto extent = extent_of(disk, command);
  if (!extent) co_return Status::kOutOfRange;
  Result<> result = co_await disk.volume->write_zeroes(extent->offset, extent->length);
  if (result && must_be_durable(controller, command)) result = co_await disk.volume->flush();
  co_return status_of(disk, result, Status::kWriteFault);
}

Task<Status> manage_dataset(Namespace& disk, Request& request) {
  const Command& command = request.command;
  const bool deallocates = bits(command.word11, 2) != 0;
  if (!deallocates) co_return Status::kSuccess;  // the rest are hints
  if (disk.options.volume.read_only) co_return Status::kWriteProtected;
  const size_t used = (bits(command.word10, 0, 8) + 1) * sizeof(DatasetRange);
  // Linux sends room for 256 ranges, however few it fills.
  const Status status =
      co_await request.receive(std::clamp<size_t>(command.sgl.length(), used, kMaxDatasetBytes));
  if (status != Status::kSuccess) co_return status;
  // The first pass only checks, so that a bad range leaves everything as it was.
  for (const bool acting : {false, true}) {
    for (size_t offset = 0; offset < used; offset += sizeof(DatasetRange)) {
      const auto range = load<DatasetRange>(request.input, offset);
      const auto extent = extent_in(disk, range.first_block, range.blocks);
      if (!extent) co_return Status::kOutOfRange;
      if (!acting) continue;
      const Result<> freed = co_await disk.volume->discard(extent->offset, extent->length);
      if (!freed) co_return status_of(disk, freed, Status::kWriteFault);
    }
  }
  co_return Status::kSuccess;
}

}  // namespace

Task<Status> flush_all(const Subsystem& subsystem) {
  Status outcome = Status::kSuccess;
  for (const auto& entry : subsystem.namespaces()) {
    const Status status = co_await flush_disk(*entry.second);
    if (status != Status::kSuccess) outcome = status;
  }
  co_return outcome;
}

Task<Status> execute_io(const Subsystem& subsystem, const Controller& controller,
                        Request& request) {
  const Command& command = request.command;
  const auto opcode = static_cast<IoOpcode>(command.opcode);
  if (opcode == IoOpcode::kFlush && command.nsid == kAllNamespaces) return flush_all(subsystem);
  Namespace* disk = subsystem.find_namespace(command.nsid);
  if (disk == nullptr) return Task<Status>::ready(Status::kInvalidNamespace);
  switch (opcode) {
    case IoOpcode::kRead:
      return read_blocks(*disk, request);
    case IoOpcode::kWrite:
      return write_blocks(*disk, controller, request);
    case IoOpcode::kFlush:
      return flush_disk(*disk);
    case IoOpcode::kWriteZeroes:
      return write_zeroes(*disk, controller, command);
    case IoOpcode::kDatasetManagement:
      return manage_dataset(*disk, request);
  }
  return Task<Status>::ready(Status::kInvalidOpcode);
}

}  // namespace casement::nvmf
