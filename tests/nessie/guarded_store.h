#pragma once

#include "nessie/rig.h"
#include "support/credentials.h"
#include "support/logs.h"

namespace nessie::test {

inline constexpr const char* kRootSecret = "the-stores-root-secret";

/// A node with a secret and two shards, and a client that holds the root.
struct GuardedStore {
  enum class Kind : std::uint8_t { kDirect, kDurable };

  explicit GuardedStore(const std::string& scheme, Kind kind = Kind::kDirect, bool maps = false,
                        unsigned threads = 2)
      : node(must(Node::start(options(scheme, kind, maps, threads)))),
        root(open(kRootSecret, Mode::kServer)) {}

  [[nodiscard]] NodeOptions options(const std::string& scheme, Kind kind, bool maps,
                                    unsigned threads) const {
    NodeOptions chosen = node_options(fresh_address(scheme));
    chosen.network.secret_file = folder.write("secret", kRootSecret);
    chosen.memory_bytes = 16 * kMiB;
    chosen.threads = threads;
    chosen.meganode_bytes = 8 * kKiB;
    chosen.map_for_credentials = maps;
    if (kind == Kind::kDurable) {
      chosen.data_dir = folder.path("data");
      chosen.sync = SyncMode::kSnapshot;
    }
    return chosen;
  }

  [[nodiscard]] const std::string& address() const { return node.addresses().front(); }
  [[nodiscard]] Client open(const std::string& secret, Mode mode = Mode::kAuto) const {
    ClientOptions chosen = client_options(mode);
    chosen.network.secret = secret;
    return must(Client::connect(address(), chosen));
  }
  [[nodiscard]] static std::string credential(const Arguments& allowed) {
    return make_credential(kRootSecret, "ann", allowed);
  }

  LogCapture log{rocketnet::LogLevel::kWarning};
  TempDir folder;
  Node node;
  Client root;
};

}  // namespace nessie::test
