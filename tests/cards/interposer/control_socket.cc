// Takes commands from other processes: one to a line, each answered with a `detail::Reply`.

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <thread>

#include "cards/interposer/commands.h"
#include "cards/interposer/system.h"

namespace rocket::cards {
namespace {

void converse(int client) {
  constexpr std::size_t kLongestLine = 1024;
  std::string line;
  for (char next = 0; line.size() < kLongestLine && ::recv(client, &next, 1, 0) == 1;) {
    if (next != '\n') {
      line += next;
      continue;
    }
    const detail::Reply reply = answer(line);
    ::send(client, &reply, sizeof reply, MSG_NOSIGNAL);
    line.clear();
  }
}

}  // namespace

void serve_commands(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) die("ROCKET_CARD_CONTROL is too long: " + path);
  path.copy(address.sun_path, path.size());
  // A process that is started again finds the socket of the one before.
  if (struct stat old{}; ::lstat(path.c_str(), &old) == 0 && S_ISSOCK(old.st_mode)) {
    ::unlink(path.c_str());
  }
  const int listener = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (::bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener, SOMAXCONN) != 0) {
    die("cannot listen at ROCKET_CARD_CONTROL, " + path + ": errno " + std::to_string(errno));
  }
  run_in_background([listener] {
    for (;;) {
      const int client = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
      if (client < 0) {  // The process may be out of descriptors for a while.
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        continue;
      }
      converse(client);
      ::close(client);
    }
  });
}

}  // namespace rocket::cards
