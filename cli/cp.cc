#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <atomic>
#include <csignal>

#include "cli/commands.h"
#include "client/copy.h"
#include "core/log.h"

namespace casement::cli {
namespace {

std::string size_in_units(double bytes) {
  if (bytes < kKiB) return fmt::format("{:.0f} B", bytes);
  size_t unit = 0;
  for (bytes /= kKiB; bytes >= kKiB && unit < 5; bytes /= kKiB) ++unit;
  return fmt::format("{:.1f} {}iB", bytes, "KMGTPE"[unit]);
}

// Times a copy, and keeps one line about it up to date if standard error is a terminal.
class Progress : Pinned {
 public:
  explicit Progress(const client::Copy& copy) : copy_(copy) {
    if (on_terminal_) draw();
  }
  ~Progress() {
    if (on_terminal_) std::fputs("\r\033[K", stderr);
  }

  std::string summary() const {
    return fmt::format("copied {} in {:.2f} s, {}/s ({})", size_in_units(copied()), seconds(),
                       size_in_units(copied() / seconds()), copy_.description());
  }

 private:
  double copied() const { return static_cast<double>(copy_.copied_bytes()); }
  double seconds() const {
    return std::max(1e-6, std::chrono::duration<double>(Clock::now() - start_).count());
  }

  void draw() {
    std::string line = size_in_units(copied());
    if (const auto total = static_cast<double>(copy_.total_bytes().value_or(0)); total > 0) {
      line += fmt::format(" of {} ({}%)", size_in_units(total), int(100 * copied() / total));
    }
    line = fmt::format("\r{}, {}/s\033[K", line, size_in_units(copied() / seconds()));
    std::fputs(line.c_str(), stderr);
    timer_.start(std::chrono::milliseconds(200));
  }

  const client::Copy& copy_;
  const bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  const Clock::time_point start_ = Clock::now();
  Timer timer_{[this] { draw(); }};
};

// Turns the first signal to stop into a cancellation, so that the draft is removed. A second one
// ends the process at once. Signals may reach any thread, so a handler passes them to the loop.
class Interruption : Pinned {
 public:
  explicit Interruption(client::Copy& copy)
      : watch_(doorbell().get(), EPOLLIN | EPOLLONESHOT, [&copy] { copy.cancel(); }) {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      // nohup, and a shell's background jobs, ask for some to be ignored.
      if (std::signal(number, on_signal) == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }

  // Dies of the signal, if one came, so that a shell's loop stops too.
  void pass_on() const {
    if (caught_ != 0) std::raise(caught_);
  }

 private:
  static const Fd& doorbell() {
    static const Fd fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return fd;
  }

  static void on_signal(int number) {
    std::signal(number, SIG_DFL);
    caught_ = number;
    eventfd_write(doorbell().get(), 1);
  }

  static inline std::atomic<int> caught_ = 0;
  Watch watch_;
};

Result<std::string> run_with_progress(client::Copy& copy) {
  const Progress progress(copy);
  TRY(block_on(copy.run()));
  return progress.summary();
}

}  // namespace

Result<> copy_file(const CopyArguments& arguments) {
  log::set_level(log::Level::kWarning);
  std::signal(SIGXFSZ, SIG_IGN);  // so that `ulimit -f` is an error like any other
  Loop loop;
  client::Copy copy;
  Result<> opened = block_on(copy.open(arguments.source, arguments.target));
  if (!opened) {
    block_on(copy.close());
    return opened;
  }
  Interruption interruption(copy);
  const Result<std::string> summary = run_with_progress(copy);
  block_on(copy.close());
  interruption.pass_on();
  TRY(summary);
  // Standard output may be where the copy went.
  if (arguments.verbose) fmt::print(stderr, "{}\n", printable(*summary));
  return {};
}

}  // namespace casement::cli
