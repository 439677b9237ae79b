#include "support/etcd_server.h"

#include <fmt/core.h>

#include <random>

namespace rocket::test {

std::string own_loopback_address() {
  std::random_device random;
  const auto part = [&] { return 1 + random() % 254; };
  return fmt::format("127.{}.{}.{}", part(), part(), part());
}

bool EtcdServer::installed() {
  static const bool found = run({"sh", "-c", "command -v etcd"}).status == 0;
  return found;
}

EtcdServer::EtcdServer(std::string host, Arguments tls_flags)
    : host_(std::move(host)), tls_flags_(std::move(tls_flags)) {
  restart_empty();
}

std::string EtcdServer::url() const {
  return fmt::format("{}://{}:23790", tls_flags_.empty() ? "http" : "https", host_);
}

void EtcdServer::restart_empty() {
  process_.reset();
  folder_.emplace();
  restart();
}

void EtcdServer::restart() {
  const std::string peer = fmt::format("http://{}:23800", host_);
  Arguments line{"etcd",
                 "--data-dir=" + folder_->path("data"),
                 "--listen-client-urls=" + url(),
                 "--advertise-client-urls=" + url(),
                 "--listen-peer-urls=" + peer,
                 "--initial-advertise-peer-urls=" + peer,
                 "--initial-cluster=default=" + peer,
                 "--heartbeat-interval=50",
                 "--election-timeout=250"};
  line.insert(line.end(), tls_flags_.begin(), tls_flags_.end());
  // Its gateway calls its own gRPC port, and would ask a proxy for any address but 127.0.0.1.
  process_.emplace(line, ProcessOptions{.environment = {"no_proxy=*", "NO_PROXY=*"}});
  (void)process_->await_line("ready to serve client requests");
}

}  // namespace rocket::test
