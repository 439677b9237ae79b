#include "resp/clients.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <stdexcept>

#include "support/certificates.h"
#include "transport/tcp/socket.h"

namespace rocket::test {
namespace {

using rocketnet::Endpoint;

/// Where `tools/dev` installs the libraries.
std::string clients_folder() {
  const char* const given = std::getenv("ROCKET_TEST_REDIS_CLIENTS");
  return given != nullptr ? given : ROCKET_TEST_REDIS_CLIENTS;
}

Endpoint endpoint_of(const std::string& address) {
  return must(rocketnet::parse_address(address.starts_with("tls:") ? address : "tcp://" + address))
      .front();
}

Arguments redis_tool(const std::string& name, const std::string& address, const Arguments& more) {
  const Endpoint server = endpoint_of(address);
  Arguments line{name, "-h", server.host, "-p", std::to_string(server.port)};
  if (server.scheme == "tls") {
    line.insert(line.end(), {"--tls", "--cacert", test_certificate().authority});
  }
  line.insert(line.end(), more.begin(), more.end());
  return line;
}

/// Where the value at `at` ends, or 0 if it is not all there.
std::size_t end_of_value(std::string_view bytes, std::size_t at) {
  for (long long missing = 1; missing > 0; --missing) {
    const std::size_t line_end = bytes.find("\r\n", at);
    if (line_end == std::string_view::npos) return 0;
    const char type = bytes[at];
    const long long count = std::atoll(bytes.data() + at + 1);
    at = line_end + 2;
    if ((type == '$' || type == '=') && count >= 0) at += count + 2;
    if ((type == '*' || type == '~' || type == '>') && count > 0) missing += count;
    if (type == '%') missing += 2 * count;
  }
  return at <= bytes.size() ? at : 0;
}

/// Repeats `attempt` whenever the socket may be ready, until it succeeds.
void persist(int socket, short event, const Workers& workers,
             const std::function<bool()>& attempt) {
  for (const auto deadline = rocketnet::deadline_after(kTimeout); !attempt();) {
    if (rocketnet::Clock::now() > deadline) throw std::runtime_error("the Redis port is silent");
    std::size_t work = 0;
    for (rocketnet::Worker* const worker : workers) work += worker->poll();
    pollfd state{.fd = socket, .events = event, .revents = 0};
    if (work == 0) ::poll(&state, 1, 1);
  }
}

}  // namespace

bool has_redis_program(const std::string& name) {
  if (name == "redis-py") return ::access((clients_folder() + "/python").c_str(), F_OK) == 0;
  if (name == "ioredis") return ::access((clients_folder() + "/node_modules").c_str(), F_OK) == 0;
  return run({name, "--version"}).status == 0;
}

Arguments redis_cli(const std::string& address, const Arguments& words) {
  return redis_tool("redis-cli", address, words);
}

Arguments redis_benchmark(const std::string& address, const Arguments& flags) {
  return redis_tool("redis-benchmark", address, flags);
}

Arguments redis_py(const std::string& address, std::string_view script) {
  const Endpoint server = endpoint_of(address);
  const std::string tls = server.scheme != "tls" ? ""
                                                 : fmt::format("ssl=True, ssl_ca_certs='{}', ",
                                                               test_certificate().authority);
  return {clients_folder() + "/python/bin/python", "-u", "-c",
          fmt::format("import redis\n"
                      "def connect(**options): return redis.Redis('{}', {}, {}**options)\n{}",
                      server.host, server.port, tls, script)};
}

Arguments ioredis(const std::string& address, std::string_view script) {
  const Endpoint server = endpoint_of(address);
  const std::string tls = server.scheme != "tls"
                              ? ""
                              : fmt::format("tls: {{ca: require('fs').readFileSync('{}')}}, ",
                                            test_certificate().authority);
  return {"node", "-e",
          fmt::format("const assert = require('assert/strict');\n"
                      "const {{Redis}} = require('{}/node_modules/ioredis');\n"
                      "const connect = options => new Redis({}, '{}', {{{}...options}});\n"
                      "(async () => {{{}\n}})().then(() => process.exit(0));",
                      clients_folder(), server.port, server.host, tls, script)};
}

std::string bulk(std::string_view bytes) {
  return fmt::format("${}\r\n{}\r\n", bytes.size(), bytes);
}

std::string encode_command(const Arguments& words) {
  std::string encoded = fmt::format("*{}\r\n", words.size());
  for (const std::string& word : words) encoded += bulk(word);
  return encoded;
}

RawClient::RawClient(const std::string& address, Workers workers)
    : socket_(must(rocketnet::internal::connect_socket(endpoint_of(address)))),
      workers_(std::move(workers)) {
  rocketnet::internal::tune_socket(socket_, kTimeout);
}

std::size_t RawClient::try_write(std::string_view bytes) {
  const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
}

void RawClient::write(std::string_view bytes) {
  persist(socket_.get(), POLLOUT, workers_, [&] {
    const std::size_t sent = try_write(bytes);
    bytes.remove_prefix(sent);
    return bytes.empty() || (sent == 0 && errno != EAGAIN);
  });
}

void RawClient::close_output() { ::shutdown(socket_.get(), SHUT_WR); }

std::string RawClient::read() {
  std::size_t end = 0;
  persist(socket_.get(), POLLIN, workers_, [&] {
    while ((end = end_of_value(received_, taken_)) == 0) {
      received_.erase(0, std::exchange(taken_, 0));
      std::array<char, 65536> chunk;  // NOLINT(*-member-init): filled as far as used.
      const ssize_t got = ::recv(socket_.get(), chunk.data(), chunk.size(), 0);
      if (got <= 0) return got == 0 || errno != EAGAIN;
      received_.append(chunk.data(), static_cast<std::size_t>(got));
    }
    return true;
  });
  if (end == 0) return "";
  const std::size_t start = std::exchange(taken_, end);
  return received_.substr(start, end - start);
}

std::string RawClient::call(const Arguments& words) {
  write(encode_command(words));
  return read();
}

}  // namespace rocket::test
