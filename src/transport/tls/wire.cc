#include "transport/tls/wire.h"

#include <sys/socket.h>

#include "base/system.h"

namespace rocketnet::internal {
namespace {

class SocketWire final : public TlsWire {
 public:
  explicit SocketWire(int socket) : socket_(socket) {}

  Input receive(MutableBytes spare) override {
    const ssize_t got = ::recv(socket_, spare.data(), spare.size(), 0);
    if (got > 0) return {spare.first(static_cast<std::size_t>(got)), got < std::ssize(spare)};
    if (got < 0 && would_block(errno)) return {};
    return {.ended = got == 0 ? 0 : errno};
  }
  ssize_t send(Bytes bytes) override {
    return ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  void announce_end() override { ::shutdown(socket_, SHUT_RD); }

 private:
  int socket_;
};

}  // namespace

std::unique_ptr<TlsWire> socket_wire(int socket) { return std::make_unique<SocketWire>(socket); }

}  // namespace rocketnet::internal
