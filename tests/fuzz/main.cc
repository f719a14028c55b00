// fuzzer --target=NAME corpus [LIBFUZZER_FLAG...], in a folder of its own. See scripts/fuzz.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iostream>

#include "core/log.h"
#include "tests/fuzz/target.h"

namespace casement::fuzz {
namespace {

constexpr int kSkipped = 77;

const Recipe* chosen = nullptr;
Target* current = nullptr;
size_t inputs_left = 0;

// No thread may be left at exit: once thread ids have wrapped, LeakSanitizer can miss a living
// thread's stack, and reports what that holds.
struct LastTargetOwner : Pinned {
  ~LastTargetOwner() { delete std::exchange(current, nullptr); }
};

void renew_target() {
  delete std::exchange(current, nullptr);
  current = chosen->make().release();
  inputs_left = chosen->lifetime;
}

// A seed that the product refuses would leave the code behind that refusal unfuzzed.
void plant_seeds() {
  renew_target();
  std::filesystem::create_directory("corpus");
  size_t number = 0;
  bool all_valid = true;
  for (const Messages& seed : current->seeds()) {
    const std::string file = "corpus/seed-" + std::to_string(number++);
    std::ofstream(file) << join(seed);
    if (chosen->lifetime != SIZE_MAX) renew_target();
    current->patient = true;
    if (current->run(split(join(seed)))) continue;
    std::cerr << file << " was refused\n";
    all_valid = false;
  }
  require(all_valid && number > 0, "the target needs seeds that the product takes as valid");
  current->patient = false;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const auto& [name, recipe] : recipes()) {
    if (*count == 1) std::cout << name << '\n';
    if (*count > 1 && (*arguments)[1] == "--target=" + name) chosen = &recipe;
  }
  if (*count == 1) std::exit(0);
  if (chosen == nullptr) {
    std::cerr << "there is no such target; run the fuzzer without arguments to list them\n";
    std::exit(2);
  }
  if (!enter_sandbox()) {
    std::cerr << "skipped: namespaces are refused here, and fuzzing is not safe without them\n";
    std::exit(kSkipped);
  }
  GTEST_FLAG_SET(throw_on_failure, true);  // the rigs' expectations are findings too
  log::set_level(log::Level::kError);
  plant_seeds();
  thread_local const LastTargetOwner owner;  // made after the thread-locals that targets need
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (inputs_left == 0 || current->worn_out) renew_target();
  --inputs_left;
  current->run(split({reinterpret_cast<const char*>(data), size}));
  return 0;
}

}  // namespace casement::fuzz
