// A disk with a volatile cache, for QEMU: an NBD server for one connection. A write reaches IMAGE
// only with the next flush, so the rest is lost when QEMU ends. While a file named IMAGE.failing
// exists, flushes fail.
//
//   volatile-disk IMAGE      # listens on IMAGE.socket
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <boost/endian/arithmetic.hpp>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

namespace {

using boost::endian::big_uint16_t;
using boost::endian::big_uint32_t;
using boost::endian::big_uint64_t;

// The protocol's "oldstyle" handshake, which needs no answer.
struct Greeting {
  big_uint64_t magic = 0x4e42444d41474943;
  big_uint64_t style = 0x420281861253;
  big_uint64_t size;
  big_uint32_t flags = 0x5;  // it has flags, and wants flushes
  std::array<char, 124> zeroes{};
};

enum Type : uint8_t { kRead = 0, kWrite = 1, kDisconnect = 2, kFlush = 3 };

struct Request {
  big_uint32_t magic;
  big_uint16_t flags;
  big_uint16_t type;
  big_uint64_t cookie;
  big_uint64_t offset;
  big_uint32_t length;
};

struct Reply {
  big_uint32_t magic = 0x67446698;
  big_uint32_t error = 0;
  big_uint64_t cookie;
};

void require(bool holds, const char* what) {
  if (holds) return;
  std::perror(what);
  std::_Exit(1);
}

int accept_one(const std::string& path) {
  // The socket gets its name only once it can be connected to.
  const std::string unready = path + "~";
  sockaddr_un address{.sun_family = AF_UNIX};
  unready.copy(address.sun_path, sizeof address.sun_path - 1);
  const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  require(bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
              listen(listener, 1) == 0 && rename(unready.c_str(), path.c_str()) == 0,
          path.c_str());
  const int peer = accept(listener, nullptr, nullptr);
  require(peer >= 0, "accept");
  return peer;
}

bool take(int peer, void* into, size_t size) {
  return recv(peer, into, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

// A peer that has gone is noticed by the next take().
void give(int peer, const void* from, size_t size) { send(peer, from, size, MSG_NOSIGNAL); }

}  // namespace

int main(int count, char** arguments) {
  require(count == 2, "usage: volatile-disk IMAGE");
  const std::string path = arguments[1];
  const int image = open(path.c_str(), O_RDWR);
  require(image >= 0, path.c_str());
  const auto size = static_cast<size_t>(lseek(image, 0, SEEK_END));
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, image, 0);
  require(mapping != MAP_FAILED, "mmap");
  const std::span cache(static_cast<char*>(mapping), size);
  std::vector<std::span<char>> unflushed;

  const int peer = accept_one(path + ".socket");
  const Greeting greeting{.size = size};
  give(peer, &greeting, sizeof greeting);
  for (Request request{}; take(peer, &request, sizeof request) && request.type != kDisconnect;) {
    require(request.offset <= size && request.length <= size - request.offset, "a request's range");
    const std::span range = cache.subspan(request.offset, request.length);
    Reply reply{.cookie = request.cookie};
    if (request.type == kWrite) {
      if (!take(peer, range.data(), range.size())) break;
      unflushed.push_back(range);
    } else if (request.type == kFlush && access((path + ".failing").c_str(), F_OK) != 0) {
      for (const std::span part : unflushed) {
        require(
            pwrite(image, part.data(), part.size(), part.data() - cache.data()) == std::ssize(part),
            path.c_str());
      }
      unflushed.clear();
    } else if (request.type != kRead) {
      reply.error = EIO;
    }
    give(peer, &reply, sizeof reply);
    if (request.type == kRead) give(peer, range.data(), range.size());
  }
}
