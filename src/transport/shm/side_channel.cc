#include "transport/shm/side_channel.h"

#include <grp.h>
#include <sys/socket.h>

#include <algorithm>
#include <vector>

#include "base/fd_message.h"
#include "rocketnet/log.h"

namespace rocketnet::internal {

int send_side_message(const Fd& socket, const SideMessage& side_message,
                      std::span<const int> files) {
  FdMessage<SideMessage, 2> message(side_message, files);
  return ::sendmsg(socket.get(), message.header(), MSG_NOSIGNAL) < 0 ? errno : 0;
}

Result<std::optional<ReceivedSideMessage>> receive_side_message(const Fd& socket) {
  FdMessage<SideMessage, 2> message;
  ssize_t got = ::recvmsg(socket.get(), message.header(), MSG_CMSG_CLOEXEC);
  // A peer that closes with messages unread causes one reset, ahead of those that it had sent.
  if (got < 0 && errno == ECONNRESET) {
    got = ::recvmsg(socket.get(), message.header(), MSG_CMSG_CLOEXEC);
  }
  if (got < 0 && would_block(errno)) return std::nullopt;
  if (got <= 0) return fail(Errc::kPeerLost, "the peer's socket has closed");

  ReceivedSideMessage received{message.body()};
  for (std::size_t i = 0; i < message.fds().size(); ++i)
    received.files.at(i) = Fd(message.fds()[i]);
  if (got != sizeof(SideMessage) || (message.header()->msg_flags & MSG_TRUNC) != 0) {
    return fail(Errc::kProtocol, "the peer sent bytes that are not RocketNet's; check the address");
  }
  if ((message.header()->msg_flags & MSG_CTRUNC) != 0) {
    return fail(system_error("cannot take the peer's shared memory", EMFILE));
  }
  return received;
}

Credentials peer_credentials(const Fd& socket, std::optional<gid_t> group) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t length = sizeof peer;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length);
  Credentials credentials{peer.pid, peer.uid, group == peer.gid};
  if (!group || credentials.in_group) return credentials;

  length = 0;  // The first call only asks for the size.
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &length);
  std::vector<gid_t> groups(length / sizeof(gid_t));
  credentials.in_group =
      ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &length) == 0 &&
      std::find(groups.begin(), groups.end(), *group) != groups.end();
  return credentials;
}

Result<std::optional<gid_t>> find_group(const std::string& name) {
  if (name.empty()) return std::nullopt;
  std::vector<char> storage(1 * kMiB);
  group entry{};
  group* found = nullptr;
  ::getgrnam_r(name.c_str(), &entry, storage.data(), storage.size(), &found);
  if (found != nullptr) return found->gr_gid;
  return fail(Errc::kInvalidArgument, "there is no group " + quote(name) + "; check --shm-group");
}

}  // namespace rocketnet::internal
