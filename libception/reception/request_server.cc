#include "reception/request_server.h"

#include "common/fd_message.h"

namespace libception {
namespace {

constexpr int kAcceptsAtOnce = 32;  // Then the heartbeat and the disks get a turn.
constexpr Duration kTimeToSpeak = std::chrono::seconds(2);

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
  int cause;  ///< Of a failure.
  Request request;
  Fd descriptor{};
};

/// Takes every descriptor that a message can carry, and keeps the first. One that the kernel
/// dropped for us would be closed as it is, and closing can wait.
Message receive(const Fd& socket, DeferredCloser& dustbin) {
  constexpr std::size_t kMaxDescriptors = 253;
  FdMessage<kMaxDescriptors> parcel;
  const ssize_t got = ::recvmsg(socket.get(), parcel.header(), MSG_CMSG_CLOEXEC | MSG_TRUNC);
  Message message{got, errno, parcel.request()};
  if (got < 0) return message;
  for (const int descriptor : parcel.attached()) {
    if (message.descriptor) {
      dustbin.add(Fd(descriptor));
    } else {
      message.descriptor = Fd(descriptor);
    }
  }
  return message;
}

/// The descriptors in unread messages would be dropped in the same way.
void hang_up(Fd socket, DeferredCloser& dustbin) {
  ::shutdown(socket.get(), SHUT_RDWR);
  // An empty message reads like the end, but for the credentials that find no room here.
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  msghdr next{};
  if (::recvmsg(socket.get(), &next, MSG_PEEK) != 0 ||
      (next.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
    dustbin.add(std::move(socket));
  }
}

}  // namespace

RequestServer::RequestServer(rocketnet::Worker& worker, int listener, std::size_t calls_per_user,
                             DeferredCloser& dustbin, Handlers handlers)
    : worker_(worker),
      listener_(listener),
      calls_per_user_(calls_per_user),
      dustbin_(dustbin),
      handlers_(std::move(handlers)),
      watch_(worker, listener, [this](rocketnet::Readiness) { accept_some(); }) {}

RequestServer::~RequestServer() {
  while (!lines_.empty()) end(lines_.begin()->first);
  // Calls that were never accepted may carry descriptors too. No more can come after this.
  ::shutdown(listener_, SHUT_RD);
  while (Fd socket{::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    hang_up(std::move(socket), dustbin_);
  }
}

void RequestServer::accept_some() {
  for (int round = 0; round < kAcceptsAtOnce; ++round) {
    Fd socket(::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
      // Out of descriptors, we would be woken again at once. `tidy` resumes.
      if (!rocketnet::internal::would_block(errno)) watch_.want({});
      return;
    }
    ucred peer{};
    socklen_t length = sizeof peer;
    // Processes of another PID namespace all appear as 0.
    if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 ||
        count_of(lines_of_user_, peer.uid) >= calls_per_user_ ||
        (peer.pid != 0 && count_of(lines_of_process_, peer.pid) >= kCallsPerProcess)) {
      ++refused_;
      hang_up(std::move(socket), dustbin_);
      continue;
    }
    const CallerId id = ++last_id_;
    ++lines_of_user_[peer.uid];
    ++lines_of_process_[peer.pid];
    lines_.emplace(id, Line{std::move(socket), peer, Clock::now()});
    listen_to(id);
    // Most calls are over by now, and are never watched.
    if (const auto open = lines_.find(id); open != lines_.end()) {
      open->second.watch = std::make_unique<rocketnet::Watch>(
          worker_, open->second.socket.get(), [this, id](rocketnet::Readiness) { listen_to(id); });
    }
  }
}

void RequestServer::listen_to(CallerId id) {
  Line& line = lines_.at(id);
  Message got = receive(line.socket, dustbin_);
  if (got.bytes < 0 && rocketnet::internal::would_block(got.cause)) return;
  if (!line.heard && got.bytes == sizeof(Request) && got.request.magic == kMagic) {
    line.heard = true;
    return handlers_.on_call({id, line.peer.uid, got.request, std::move(got.descriptor)});
  }
  dustbin_.add(std::move(got.descriptor));
  refused_ += got.bytes > 0 ? 1 : 0;
  if (line.heard) handlers_.on_hang_up(id);
  end(id);
}

void RequestServer::answer(CallerId id, rocketnet::Bytes message) {
  // It is the only message, so there is room for it. A caller that has gone needs none.
  ::send(lines_.at(id).socket.get(), message.data(), message.size(), MSG_NOSIGNAL);
  end(id);
}

void RequestServer::end(CallerId id) {
  const auto line = lines_.extract(id);
  line.mapped().watch.reset();
  hang_up(std::move(line.mapped().socket), dustbin_);
  count_down(lines_of_user_, line.mapped().peer.uid);
  count_down(lines_of_process_, line.mapped().peer.pid);
}

void RequestServer::tidy() {
  watch_.want({.readable = true});
  const auto overdue = Clock::now() - kTimeToSpeak;
  for (auto line = lines_.begin(); line != lines_.end() && line->second.since < overdue;) {
    const auto& [id, current] = *line++;
    if (current.heard) continue;
    ++refused_;
    end(id);
  }
}

}  // namespace libception
