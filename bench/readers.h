#pragma once

#include "bench/testbed.h"

namespace casement::bench {

// Reads the first 4 KiB of the testbed's file into a slot's data page, as Linux's clients would.
class Reader : Pinned {
 public:
  virtual ~Reader() = default;

  virtual ConstBytes request(size_t slot) = 0;
  // Returns the slot that the reply is for. Throws unless it reports success.
  virtual size_t accept(ConstBytes reply) = 0;

  RawClient client;

 protected:
  Reader(const transport::Address& server, ConstBytes private_data)
      : client(server, private_data) {}
};

std::unique_ptr<Reader> nfs3_reader(Testbed& testbed);
std::unique_ptr<Reader> nfs41_reader(Testbed& testbed);
std::unique_ptr<Reader> nvme_reader(Testbed& testbed);

}  // namespace casement::bench
