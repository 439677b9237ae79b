#include "rocketnet/options.h"

#include "base/parsers.h"
#include "security/admission.h"

namespace rocketnet {
namespace {

Result<Duration> parse_timeout(std::string_view text) {
  auto timeout = parse_duration(text);
  if (!timeout || *timeout > Duration::zero()) return timeout;
  return fail(Errc::kInvalidArgument, "it must be above zero, as in 5s");
}

Result<std::size_t> parse_buffer_limit(std::string_view text) {
  return parse_size(text).and_then([](std::size_t bytes) {
    return internal::check_options({.max_buffered_bytes = bytes}).map([&] { return bytes; });
  });
}

Result<std::vector<std::string>> parse_cards(std::string_view text) {
  const std::vector<std::string> cards = internal::split_list(text);
  return internal::check_options({.rdma = {.cards = cards}}).map([&] { return cards; });
}

}  // namespace

void add_port_settings(Settings& settings, NetworkOptions& options) {
  const auto read_secret = [&options](std::string_view path) {
    options.secret_file = path;
    return load_secret(options.secret_file);
  };
  settings.insert(
      settings.end(),
      {{"secret-file", "FILE", "The secret, or a credential (default: $ROCKET_SECRET_FILE)",
        into(options.secret, read_secret)},
       {"revoked-file", "FILE",
        "Names of revoked credentials (default: the secret's file plus .revoked)",
        into(options.revoked_file, parse_text)},
       {"insecure", "", "Listen beyond loopback without a secret",
        into(options.insecure, parse_switch)},
       {"tls-cert", "FILE", "The certificate that a tls:// listener presents",
        into(options.tls.certificate, parse_text)},
       {"tls-key", "FILE", "Its private key (default: in the same file)",
        into(options.tls.key, parse_text)}});
}

void add_settings(Settings& settings, NetworkOptions& options) {
  add_port_settings(settings, options);
  settings.insert(
      settings.end(),
      {{"tls-ca", "FILE", "Certificates that a tls:// caller trusts (default: the system's)",
        into(options.tls.authority, parse_text)},
       {"tls-name", "NAME", "The name expected in the certificate (default: the host called)",
        into(options.tls.name, parse_text)},
       {"tls-no-verify", "", "Accept any certificate, and so anyone on the path",
        into(options.tls.verify, internal::parse_negated)},
       {"shm-group", "GROUP", "Also trust shm:// peers in this group",
        into(options.shm_group, parse_text)},
       {"hello-timeout", "TIME", "Deadline for connecting (default 5s)",
        into(options.hello_timeout, parse_timeout)},
       {"stall-after", "TIME", "Silence that marks a peer stalled (default 5s)",
        into(options.stall_after, parse_timeout)},
       {"dead-after", "TIME", "Silence of a TCP peer's host that means death (default 15s)",
        into(options.dead_after, parse_timeout)},
       {"max-buffered", "SIZE",
        "Memory for the buffers of each listener's connections (default 256M)",
        into(options.max_buffered_bytes, parse_buffer_limit)},
       {"rdma-traffic-class", "N", "Type-of-service byte, for RoCE's lossless queue",
        [&](std::string_view text) {
          return count_into(options.rdma.traffic_class.emplace())(text);
        }},
       {"rdma-ack-timeout", "N", "Resend after 4.096 us times 2^N (default 17)",
        count_into(options.rdma.ack_timeout, 0, 31)},
       {"rdma-retries", "N", "Resends before a peer counts as dead (default 6)",
        count_into(options.rdma.retries, 0, 6)},
       {"rdma-cards", "IP,...", "The local cards to dial from and stripe over (default: by route)",
        into(options.rdma.cards, parse_cards)},
       {"rdma-relaxed-ordering", "", "Let the card reorder PCIe writes where that is safe",
        into(options.rdma.relaxed_ordering, parse_switch)},
       {"rdma-domain-per-connection", "",
        "Keep connections that share a secret from each other's regions",
        into(options.rdma.domain_per_connection, parse_switch)}});
}

void add_settings(Settings& settings, WorkerOptions& options) {
  settings.insert(settings.end(),
                  {{"wait", "POLICY", "When idle: adaptive (default), busy or sleep",
                    into(options.wait, internal::one_of<WaitPolicy>("adaptive", "busy", "sleep"))},
                   {"spin", "TIME", "How long adaptive waiting spins (default 100us)",
                    into(options.spin, parse_duration)}});
}

}  // namespace rocketnet
