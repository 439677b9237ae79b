#pragma once

#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "nessie/rig.h"

// What the tests of durability share.

namespace nessie::test {

using Contents = std::map<std::string, std::string>;

/// The number in an environment variable, if that is set.
inline std::uint64_t count_from(const char* variable, std::uint64_t otherwise) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? must(rocketnet::parse_count(text)) : otherwise;
}

inline NodeOptions durable_options(const std::string& address, const std::string& folder,
                                   const std::vector<std::string>& peers = {}) {
  NodeOptions options = node_options(address, peers);
  options.data_dir = folder;
  return options;
}

/// Puts `count` keys whose names begin with `prefix`, and adds them to `contents`.
inline void put_keys(Client& client, Contents& contents, const std::string& prefix, unsigned count,
                     std::size_t value_bytes = 20) {
  std::vector<Operation> batch;
  for (unsigned i = 0; i < count; ++i) {
    const auto entry = contents.insert_or_assign(
        prefix + std::to_string(i), random_bytes(value_bytes, contents.size() + i + 1));
    batch.push_back(Operation::put(entry.first->first, entry.first->second));
  }
  client.run(batch);
  for (const Operation& put : batch) must(put.result);
}

/// Whether the store has these keys and values, and no others.
inline testing::AssertionResult holds(Client& client, const Contents& contents) {
  std::vector<std::string> values(contents.size());
  std::vector<Operation> batch;
  for (const auto& [key, value] : contents)
    batch.push_back(Operation::get(key, values[batch.size()]));
  client.run(batch);
  for (const Operation& get : batch) {
    if (!get.result) {
      return testing::AssertionFailure() << get.key << ": " << get.result.error().message();
    }
    if (*get.text != contents.at(std::string(get.key))) {
      return testing::AssertionFailure() << get.key << " has a wrong value";
    }
  }
  const std::uint64_t keys = totals(client).keys;
  if (keys == contents.size()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "it has " << keys << " keys, not " << contents.size();
}

/// The paths of all the files below `folder`, in order.
inline std::vector<std::string> files_below(const std::string& folder) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

inline void replace_folder(const std::string& folder, const std::string& with) {
  std::filesystem::remove_all(folder);
  std::filesystem::copy(with, folder, std::filesystem::copy_options::recursive);
}

}  // namespace nessie::test
