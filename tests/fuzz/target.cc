#include "tests/fuzz/target.h"

#include <cstdio>
#include <cstdlib>

namespace casement::fuzz {
namespace {

constexpr size_t kMostMessages = 24;

const std::string& separator() {
  static const std::string bytes = words({token(UINT8_MAX)});
  return bytes;
}

void replace_all(std::string& text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

}  // namespace

std::map<std::string, Recipe>& recipes() {
  static std::map<std::string, Recipe> all;
  return all;
}

std::string Tokens::expand(std::string message) const {
  for (const auto& [number, value] : values_) replace_all(message, words({token(number)}), value);
  return message;
}

std::string Tokens::abbreviate(std::string message) const {
  for (const auto& [number, value] : values_) {
    if (value.size() >= sizeof(uint64_t)) replace_all(message, value, words({token(number)}));
  }
  return message;
}

std::string join(const Messages& messages) {
  std::string input;
  for (const std::string& message : messages) input += message + separator();
  input.resize(input.size() - separator().size());
  return input;
}

Messages split(std::string_view input) {
  Messages messages;
  while (true) {
    const size_t end = input.find(separator());
    messages.emplace_back(input.substr(0, end));
    if (end == std::string_view::npos || messages.size() == kMostMessages) return messages;
    input.remove_prefix(end + separator().size());
  }
}

std::string octets(std::initializer_list<uint32_t> values) {
  std::string bytes;
  for (const uint32_t value : values) bytes.push_back(static_cast<char>(value));
  return bytes;
}

std::string words(std::initializer_list<uint32_t> values) {
  std::string bytes;
  for (const uint32_t word : values) bytes += octets({word >> 24, word >> 16, word >> 8, word});
  return bytes;
}

std::string written(const rpc::Encoder& encoder) {
  require(encoder.ok(), "a message outgrew the room that was reserved for it");
  std::string bytes;
  for (const ConstBytes piece : encoder.pieces()) bytes += string_of(piece);
  return bytes;
}

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "FAILED: %s\n", what);
  std::abort();
}

}  // namespace casement::fuzz
