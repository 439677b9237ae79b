#include "memory/measured_node.h"

#include <sys/stat.h>

#include <filesystem>
#include <set>
#include <stdexcept>

#include "memory/host_memory.h"
#include "server/node_server.h"

namespace nessie::test {
namespace {

constexpr std::size_t kKeysPerBatch = 256;

/// ADDRESS POLICY MEMORY EVICT HOST_ROOT
ROCKET_ROLE(measured_node) {
  rocketnet::internal::set_host_memory_root(arguments.at(4));
  NodeOptions options = node_options(arguments.at(0));
  options.memory_bytes = std::stoull(arguments.at(2));
  options.evict = arguments.at(3) == "1";
  options.grace = 1ms;
  const internal::TestHooks hooks{.write_policy = arguments.at(1) == "owned"
                                                      ? internal::WritePolicy::kOwned
                                                      : internal::WritePolicy::kDirect};
  rocketnet::Worker worker;
  const auto server = must(internal::NodeServer::start(worker, options, hooks));
  fmt::print("listening on {}\n", server->addresses().front());
  for (const auto until = Clock::now() + 1h; Clock::now() < until;) server->poll(1s);
  return 0;
}

/// Runs an operation on each chosen key, in batches, until `check` turns a result down.
std::uint64_t run_on_keys(Client& client, std::uint64_t first, std::uint64_t end,
                          const std::function<bool(std::uint64_t)>& chosen,
                          const std::function<Operation(const std::string&, std::string&)>& make,
                          const std::function<bool(const Operation&)>& check) {
  std::vector<std::uint64_t> numbers(kKeysPerBatch);
  std::vector<std::string> keys(kKeysPerBatch);
  std::vector<std::string> values(kKeysPerBatch);
  std::vector<Operation> batch;
  while (first < end) {
    for (batch.clear(); first < end && batch.size() < kKeysPerBatch; ++first) {
      if (chosen && !chosen(first)) continue;
      const std::size_t i = batch.size();
      numbers[i] = first;
      keys[i] = numbered_key(first);
      batch.push_back(make(keys[i], values[i]));
    }
    client.run(batch);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (!check(batch[i])) return numbers[i];
    }
  }
  return end;
}

}  // namespace

MeasuredNode::MeasuredNode(const std::string& policy, const Options& options)
    : process_(role("measured_node",
                    {fresh_address(options.scheme), policy, std::to_string(options.memory_bytes),
                     options.evict ? "1" : "0", options.host_root})),
      address_(process_.await_line("listening on ")) {}

std::size_t MeasuredNode::region_bytes() const {
  std::set<ino_t> seen;
  std::size_t bytes = 0;
  for (const auto& file :
       std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", process_.id()))) {
    std::error_code closed;
    struct stat status {};
    if (std::filesystem::read_symlink(file, closed).string().starts_with("/memfd:rocket-region") &&
        ::stat(file.path().c_str(), &status) == 0 && seen.insert(status.st_ino).second) {
      bytes += static_cast<std::size_t>(status.st_blocks) * 512;
    }
  }
  return bytes;
}

std::size_t MeasuredNode::footprint() const {
  if (scaled(0, 1) == 1) return region_bytes();
  const std::string status = read_file(fmt::format("/proc/{}/status", process_.id()));
  return region_bytes() + std::stoull(status.substr(status.find("RssAnon:") + 8)) * kKiB;
}

std::string numbered_key(std::uint64_t number) { return fmt::format("key:{:012}", number); }

std::uint64_t put_keys(Client& client, std::uint64_t first, std::uint64_t end, std::size_t bytes) {
  const auto make = [bytes](const std::string& key, std::string& value) {
    value.assign(key).resize(bytes, 'v');
    return Operation::put(key, value);
  };
  return run_on_keys(client, first, end, {}, make, [](const Operation& put) {
    if (!put.result && put.result.error().code() == Errc::kNoMemory) return false;
    must(put.result);
    return true;
  });
}

void erase_keys(Client& client, std::uint64_t end,
                const std::function<bool(std::uint64_t)>& chosen) {
  const auto make = [](const std::string& key, std::string&) { return Operation::erase(key); };
  run_on_keys(client, 0, end, chosen, make, [](const Operation& erase) {
    must(erase.result);
    return true;
  });
}

std::uint64_t count_keys(Client& client, std::uint64_t first, std::uint64_t end,
                         std::uint64_t step) {
  std::uint64_t found = 0;
  const auto chosen = [&](std::uint64_t number) { return (number - first) % step == 0; };
  const auto make = [](const std::string& key, std::string& value) {
    return Operation::get(key, value);
  };
  run_on_keys(client, first, end, chosen, make, [&](const Operation& get) {
    if (!get.result && get.result.error().code() == Errc::kNotFound) return true;
    must(get.result);
    if (!get.text->starts_with(get.key)) throw std::runtime_error("a key has a wrong value");
    ++found;
    return true;
  });
  return found;
}

}  // namespace nessie::test
