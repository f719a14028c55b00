#include "nfsd/v4/callbacks.h"

#include <algorithm>

#include "core/log.h"
#include "nfsd/v4/status.h"

namespace casement::nfsd::v4 {
namespace {

constexpr size_t kMaxQueuedNotices = 1024;
constexpr std::chrono::seconds kCallbackTimeout{10};

// The status of a reply's first operation.
nfsstat4 sequence_status(ConstBytes reply) {
  rpc::Decoder decoder(reply);
  COMPOUND4res compound{};
  result_head4 head{};
  if (!decoder.get(xdr_COMPOUND4res, compound) || !decoder.get(xdr_result_head4, head)) {
    return NFS4ERR_BADXDR;
  }
  const uint32_t status = number_in(head.status);
  if (status == NFS4_OK) return NFS4_OK;
  const bool seen = status == NFS4ERR_RETRY_UNCACHED_REP || status == NFS4ERR_SEQ_FALSE_RETRY;
  return seen ? NFS4ERR_RETRY_UNCACHED_REP : NFS4ERR_CB_PATH_DOWN;
}

}  // namespace

Callbacks::~Callbacks() {
  *alive_ = nullptr;
  block_on(deliveries_.join());
}

locks::Table::Wake Callbacks::waker(clientid4 client, LockNotice notice) const {
  return [&loop = loop_, alive = alive_, client, notice = std::move(notice)] {
    loop.post([alive, client, notice] {
      if (*alive != nullptr) (*alive)->queue(client, notice);
    });
  };
}

void Callbacks::queue(clientid4 client, const LockNotice& notice) {
  std::shared_ptr<Session> session;
  {
    const auto held = registry_.lock();
    const Client* found = registry_.find_client(client, true);
    if (found == nullptr) return;
    const auto usable = std::ranges::find_if(found->sessions, &Session::can_call_back);
    if (usable == found->sessions.end()) return;
    session = registry_.find_session((*usable)->id);
  }
  if (room_ == 0 || session->notices.size() == kMaxQueuedNotices) return;
  --room_;
  session->notices.push_back(notice);
  if (session->notices.size() == 1) deliveries_.spawn(deliver(session));
}

Task<> Callbacks::deliver(std::shared_ptr<Session> session) {
  while (!session->notices.empty()) {
    nfsstat4 status = co_await send(*session, session->notices.front());
    if (status == NFS4ERR_RETRY_UNCACHED_REP) {
      // The client had taken an earlier callback whose reply was lost.
      ++session->callback_seqid;
      status = co_await send(*session, session->notices.front());
    }
    if (status != NFS4_OK) break;
    ++session->callback_seqid;
    session->notices.pop_front();
    ++room_;
  }
  room_ += session->notices.size();
  session->notices.clear();
}

Task<nfsstat4> Callbacks::send(Session& session, const LockNotice& notice) {
  Backchannel back;
  {
    const auto held = registry_.lock();
    back = session.back;
  }
  alignas(rpc::kXdrUnit) std::array<std::byte, rpc::Channel::kMaxCallbackBytes> space{};
  rpc::Encoder call(space);
  call.put(xdr_CB_COMPOUND4args, {.minorversion = session.minor_version, .count = 2});
  call.put(OP_CB_SEQUENCE);
  call.put(xdr_CB_SEQUENCE4args,
           {.csa_sessionid = session.id, .csa_sequenceid = session.callback_seqid});
  call.put(OP_CB_NOTIFY_LOCK);
  call.put(xdr_CB_NOTIFY_LOCK4args,
           {rpc::view_of(notice.file.bytes()), {session.id.high, rpc::view_of(notice.owner)}});
  if (!call.ok() || !back.header) co_return NFS4ERR_CB_PATH_DOWN;
  const auto reply = co_await back.channel->call(*back.header, call.stream(), kCallbackTimeout);
  if (reply) co_return sequence_status(*reply);
  log::debug("cannot tell NFSv4 client '{}' of a free lock: {}", session.client->name,
             reply.error().message());
  co_return NFS4ERR_CB_PATH_DOWN;
}

}  // namespace casement::nfsd::v4
