#include "rpc/xdr_words.h"

#include <gtest/gtest.h>

#include <array>

#include "rpc/codec.h"

namespace casement::rpc {
namespace {

// Both codecs write the same bytes, read them back alike, and fail alike where room is short.
template <class T>
void expect_same_coding(Codec<T> ours, Codec<T> theirs, T value) {
  for (size_t room = 0; room <= sizeof(uint64_t); ++room) {
    alignas(uint64_t) std::array<std::byte, sizeof(uint64_t)> our_bytes{};
    alignas(uint64_t) std::array<std::byte, sizeof(uint64_t)> their_bytes{};
    const bool fits = room >= sizeof value;
    EXPECT_EQ(Encoder(std::span(our_bytes).first(room)).put(ours, value), fits);
    EXPECT_EQ(Encoder(std::span(their_bytes).first(room)).put(theirs, value), fits);
    EXPECT_EQ(our_bytes, their_bytes);
    T our_value{};
    T their_value{};
    EXPECT_EQ(Decoder(std::span(their_bytes).first(room)).get(ours, our_value), fits);
    EXPECT_EQ(Decoder(std::span(their_bytes).first(room)).get(theirs, their_value), fits);
    EXPECT_EQ(our_value, their_value);
  }
}

TEST(XdrWords, AgreeWithLibtirpc) {
  for (const uint64_t number :
       {uint64_t{0}, uint64_t{2}, uint64_t{0x8102030485060708}, UINT64_MAX}) {
    expect_same_coding<uint64_t>(xdr_two_words, xdr_u_int64_t, number);
    expect_same_coding<uint32_t>(xdr_word, xdr_u_int32_t, static_cast<uint32_t>(number));
    expect_same_coding<bool_t>(xdr_truth, xdr_bool, static_cast<bool_t>(number));
  }
}

}  // namespace
}  // namespace casement::rpc
