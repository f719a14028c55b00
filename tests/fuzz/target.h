#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "rpc/codec.h"

namespace casement::fuzz {

using Messages = std::vector<std::string>;

// A part of the product, set up and waiting for input.
class Target : Pinned {
 public:
  virtual ~Target() = default;

  // Valid inputs, for the fuzzer to start from.
  virtual std::vector<Messages> seeds() = 0;
  // There is at least one message. Returns whether the product took the input as valid.
  virtual bool run(const Messages& messages) = 0;

  // Set while seeds are checked. Other inputs may never get an answer, so they do not wait long.
  bool patient = false;
  // Set by a target that an input has robbed of what later ones need.
  bool worn_out = false;
};

struct Recipe {
  std::function<std::unique_ptr<Target>()> make;
  // Inputs share a target, since making one is slow. This many wear out its files and state.
  size_t lifetime = SIZE_MAX;
};
std::map<std::string, Recipe>& recipes();

template <class T>
bool add_target(const std::string& name, size_t lifetime = SIZE_MAX) {
  return recipes().emplace(name, Recipe{[] { return std::make_unique<T>(); }, lifetime}).second;
}

// A word of input that stands for one of the Tokens.
constexpr uint32_t token(uint8_t number) { return 0xfadec000U | number; }

// Values that no fuzzer could guess and that differ from run to run, such as handles and keys.
class Tokens {
 public:
  void set(uint8_t number, std::string value) { values_[number] = std::move(value); }
  void add(std::string value) { values_[next_++] = std::move(value); }

  std::string expand(std::string message) const;
  // The reverse, for values too long to turn up by chance. Lower numbers go first.
  std::string abbreviate(std::string message) const;

 private:
  std::map<uint8_t, std::string> values_;
  uint8_t next_ = 16;  // those below are for set()
};

std::string join(const Messages& messages);
Messages split(std::string_view input);

inline std::string string_of(ConstBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline ConstBytes span_of(std::string_view text) { return std::as_bytes(std::span(text)); }
// Zero past the end.
inline uint8_t byte_at(std::string_view text, size_t index) {
  return index < text.size() ? static_cast<uint8_t>(text[index]) : 0;
}
std::string octets(std::initializer_list<uint32_t> values);
std::string words(std::initializer_list<uint32_t> values);
std::string written(const rpc::Encoder& encoder);

template <class T>
std::string xdr(rpc::Codec<T> codec, const std::type_identity_t<T>& value) {
  std::vector<std::byte> space(8 * kKiB);
  rpc::Encoder encoder(space);
  encoder.put(codec, value);
  return written(encoder);
}

// Ends the run with a finding.
void require(bool holds, const char* what);

// Moves the process to a network of its own, and makes everything read-only but the current folder.
// Temporary files go to a small tmpfs. Returns false if namespaces are refused.
bool enter_sandbox();

}  // namespace casement::fuzz
