#include "soak/client.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "sim/random.h"
#include "support/addresses.h"
#include "support/transports.h"

namespace rocket::soak {

using rocketnet::Exception;
using rocketnet::internal::Fd;
using rocketnet::internal::system_error;

void* map_shared(const std::string& path, std::size_t bytes) {
  const Fd file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
    throw Exception(system_error("cannot make " + path));
  }
  void* const at = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (at == MAP_FAILED) throw Exception(system_error("cannot map " + path));
  return at;
}

void broken(const std::string& what) {
  fmt::print(stderr, "broken promise: {}\n", what);
  ::_exit(1);
}

void announce_ready() { fmt::print("ready\n"); }

void pace(rocketnet::Duration time) {
  std::this_thread::sleep_for(time);
  if (injects("leak")) {
    constexpr std::size_t kBytes = 64 * rocketnet::kKiB;
    const int zeros = ::open("/dev/zero", O_RDONLY | O_CLOEXEC);
    (void)::mmap(nullptr, kBytes, PROT_WRITE, MAP_PRIVATE | MAP_POPULATE, zeros, 0);
  }
}

bool injects(std::string_view fault) {
  const char* const asked = std::getenv("ROCKET_SOAK_INJECT");
  return asked != nullptr && asked == fault;
}

std::string content(std::uint64_t subject, std::uint64_t number, std::size_t most) {
  // Cut from one text, since making bytes anew would be most of the load.
  static const std::string text = test::random_bytes(256 * rocketnet::kKiB);
  sim::Random random(sim::Random(subject).next() ^ number);
  const std::size_t length = random.below((std::min(most, text.size()) >> random.below(8)) + 1);
  return fmt::format("{} {} ", number, subject)
      .append(text, random.below(text.size() - length + 1), length);
}

std::uint64_t check_content(std::string_view bytes, std::uint64_t subject, std::size_t most) {
  const std::uint64_t number = rocketnet::parse_count(bytes.substr(0, bytes.find(' '))).value_or(0);
  if (bytes != content(subject, number, most)) {
    broken(fmt::format("{} bytes that should be item {} of {} are wrong", bytes.size(), number,
                       subject));
  }
  return number;
}

std::string new_address(const std::string& scheme) {
  return scheme.empty() ? test::fixed_host_and_port() : test::fixed_addresses(scheme, 1).front();
}

test::Arguments suite_command(const std::string& name, test::Arguments words) {
  words.insert(words.begin(), test::command(name));
  std::ranges::copy(test::network_flags(), std::back_inserter(words));
  words.insert(words.end(), {"--tls-name", "localhost"});
  return words;
}

rocketnet::NetworkOptions client_network() {
  rocketnet::NetworkOptions options = test::network_options();
  options.tls.name = "localhost";
  return options;
}

std::string RedisLink::call(const test::Arguments& words) {
  try {
    if (!client_) client_.emplace(address_);
  } catch (const Exception&) {
    return "";
  }
  client_->write(test::encode_command(words));
  return read();
}

std::string RedisLink::read() {
  std::string reply = client_ ? client_->read() : "";
  if (reply.empty()) client_.reset();
  return reply;
}

std::string_view bulk_after(std::string_view reply, std::size_t from) {
  const std::size_t first = reply.find('\n', from) + 1;
  return reply.substr(first, reply.size() - first - 2);
}

}  // namespace rocket::soak
