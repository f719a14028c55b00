#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <cstring>
#include <stdexcept>
#include <string>

#include "core/bytes.h"
#include "core/result.h"
#include "tests/host/server.h"

// An NFS client that is cheap enough to have by the thousand, and need not read its replies.
namespace casement::host {

inline std::string words(std::initializer_list<uint32_t> values) {
  std::string encoded;
  for (const uint32_t value : values) {
    const uint32_t word = htonl(value);
    encoded.append(reinterpret_cast<const char*>(&word), sizeof word);
  }
  return encoded;
}

inline std::string opaque(const std::string& bytes) {
  return words({static_cast<uint32_t>(bytes.size())}) + bytes +
         std::string(-bytes.size() % 4, '\0');
}

inline uint32_t word_at(const std::string& encoded, size_t index) {
  uint32_t word = 0;
  encoded.copy(reinterpret_cast<char*>(&word), sizeof word, index * sizeof word);
  return ntohl(word);
}

inline std::string opaque_at(const std::string& encoded, size_t index) {
  return encoded.substr((index + 1) * 4, word_at(encoded, index));
}

// From 127.0.0.HOST. Small segments and a small window keep the kernels' buffers small too.
inline Fd connect_from(uint8_t host, uint16_t port, bool narrow = false) {
  Fd stream(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (narrow) {
    const int bytes = 1024;
    setsockopt(stream.get(), IPPROTO_TCP, TCP_MAXSEG, &bytes, sizeof bytes);
    setsockopt(stream.get(), SOL_SOCKET, SO_RCVBUF, &bytes, sizeof bytes);
  }
  const sockaddr_in from{AF_INET, 0, {htonl(INADDR_LOOPBACK - 1 + host)}};
  const sockaddr_in to{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  if (bind(stream.get(), reinterpret_cast<const sockaddr*>(&from), sizeof from) != 0 ||
      connect(stream.get(), reinterpret_cast<const sockaddr*>(&to), sizeof to) != 0) {
    throw_errno("cannot connect");
  }
  return stream;
}

inline std::string receive_exactly(const Fd& stream, size_t size) {
  std::string bytes(size, '\0');
  if (recv(stream.get(), bytes.data(), size, MSG_WAITALL) != std::ssize(bytes)) {
    throw std::runtime_error("the server closed the connection");
  }
  return bytes;
}

class RawNfs {
 public:
  explicit RawNfs(Fd stream) : stream_(std::move(stream)) {}

  void send(uint32_t version, uint32_t procedure, const std::string& arguments, size_t times = 1,
            uint32_t program = 100003) {
    static uint32_t xid = 0;
    const std::string call = words({++xid, 0, 2, program, version, procedure, 1, 20, 0, 0,
                                    ordinary_uid(), ordinary_gid(), 0, 0, 0}) +
                             arguments;
    const std::string record = words({0x80000000U | static_cast<uint32_t>(call.size())}) + call;
    std::string all;
    while (times-- > 0) all += record;
    if (::send(stream_.get(), all.data(), all.size(), MSG_NOSIGNAL) < 0) throw_errno("send");
  }

  // The next reply's results, which start with their status.
  std::string receive() {
    return receive_exactly(stream_, word_at(receive_exactly(stream_, 4), 0) & INT32_MAX).substr(24);
  }

  std::string call(uint32_t version, uint32_t procedure, const std::string& arguments) {
    send(version, procedure, arguments);
    return receive();
  }

  // The root's handle, encoded.
  std::string mount() {
    send(3, 1, opaque("/"), 1, 100005);
    return opaque(opaque_at(receive(), 1));
  }

 private:
  Fd stream_;
};

}  // namespace casement::host
