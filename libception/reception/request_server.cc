#include "reception/request_server.h"

#include "base/fd_message.h"
#include "core/socket_acceptor.h"

namespace libception {
namespace {

constexpr Duration kRequestTimeout = std::chrono::seconds(2);

template <class Key>
std::size_t count_of(const std::map<Key, std::size_t>& counts, Key key) {
  const auto found = counts.find(key);
  return found == counts.end() ? 0 : found->second;
}

template <class Key>
void count_down(std::map<Key, std::size_t>& counts, Key key) {
  if (--counts[key] == 0) counts.erase(key);
}

struct Message {
  ssize_t bytes;
  int cause;  ///< The `errno` of a failure.
  Request request;
  Fd descriptor{};
};

/// Receives a message and all its descriptors, keeping the first. If there were no room for one,
/// the kernel would close it on this thread, and closing can block.
Message receive(const Fd& socket, DeferredCloser& closer) {
  constexpr std::size_t kMaxDescriptors = 253;
  rocketnet::internal::FdMessage<Request, kMaxDescriptors> packet;
  const ssize_t got = ::recvmsg(socket.get(), packet.header(), MSG_CMSG_CLOEXEC | MSG_TRUNC);
  Message message{got, errno, packet.body()};
  if (got < 0) return message;
  for (const int descriptor : packet.fds()) {
    if (message.descriptor) {
      closer.add(Fd(descriptor));
    } else {
      message.descriptor = Fd(descriptor);
    }
  }
  return message;
}

/// Closes a call's socket, through `closer` if unread messages may hold descriptors.
void hang_up(Fd socket, DeferredCloser& closer) {
  ::shutdown(socket.get(), SHUT_RDWR);
  // An empty message reads like end of file, except that its credentials are truncated.
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  msghdr next{};
  if (::recvmsg(socket.get(), &next, MSG_PEEK) != 0 ||
      (next.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
    closer.add(std::move(socket));
  }
}

}  // namespace

RequestServer::RequestServer(rocketnet::Worker& worker, Fd listener, std::size_t calls_per_user,
                             DeferredCloser& closer, Handlers handlers)
    : worker_(worker),
      calls_per_user_(calls_per_user),
      closer_(closer),
      handlers_(std::move(handlers)),
      acceptor_(std::make_unique<rocketnet::internal::SocketAcceptor>(
          worker, std::move(listener), rocketnet::Endpoint{.host = "Reception's socket"},
          [this](Fd socket) { accept(std::move(socket)); })) {}

RequestServer::~RequestServer() {
  while (!calls_.empty()) end(calls_.begin()->first);
  // Calls that were never accepted may carry descriptors too.
  stopping_ = true;
  acceptor_->drain();
}

void RequestServer::accept(Fd socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  // Processes of another PID namespace all appear as 0.
  if (stopping_ || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 ||
      count_of(calls_of_user_, peer.uid) >= calls_per_user_ ||
      (peer.pid != 0 && count_of(calls_of_process_, peer.pid) >= kCallsPerProcess)) {
    ++refused_;
    return hang_up(std::move(socket), closer_);
  }
  const CallerId id = ++last_id_;
  ++calls_of_user_[peer.uid];
  ++calls_of_process_[peer.pid];
  calls_.emplace(id, OpenCall{std::move(socket), peer, Clock::now()});
  read_from(id);
  // Most calls are over by now, and are never watched.
  if (const auto open = calls_.find(id); open != calls_.end()) {
    open->second.watch = std::make_unique<rocketnet::Watch>(
        worker_, open->second.socket.get(), [this, id](rocketnet::Readiness) { read_from(id); });
  }
}

void RequestServer::read_from(CallerId id) {
  OpenCall& call = calls_.at(id);
  Message got = receive(call.socket, closer_);
  if (got.bytes < 0 && rocketnet::internal::would_block(got.cause)) return;
  if (!call.has_request && got.bytes == sizeof(Request) && got.request.magic == kMagic) {
    call.has_request = true;
    return handlers_.on_call({id, call.peer.uid, got.request, std::move(got.descriptor)});
  }
  closer_.add(std::move(got.descriptor));
  refused_ += got.bytes > 0 ? 1 : 0;
  if (call.has_request) handlers_.on_hang_up(id);
  end(id);
}

void RequestServer::answer(CallerId id, rocketnet::Bytes message) {
  // This is the only message sent, so there is room for it. A caller that has gone needs none.
  ::send(calls_.at(id).socket.get(), message.data(), message.size(), MSG_NOSIGNAL);
  end(id);
}

void RequestServer::end(CallerId id) {
  const auto call = calls_.extract(id);
  call.mapped().watch.reset();
  hang_up(std::move(call.mapped().socket), closer_);
  count_down(calls_of_user_, call.mapped().peer.uid);
  count_down(calls_of_process_, call.mapped().peer.pid);
}

void RequestServer::tick() {
  const auto overdue = Clock::now() - kRequestTimeout;
  for (auto call = calls_.begin(); call != calls_.end() && call->second.since < overdue;) {
    const auto& [id, current] = *call++;
    if (current.has_request) continue;
    ++refused_;
    end(id);
  }
}

}  // namespace libception
