#include "rbmq/replication/data_directory.h"

#include <fmt/core.h>

#include "rbmq/replication/words.h"
#include "rocketnet/log.h"

namespace rbmq::internal::replication {
namespace {

constexpr std::string_view kIdentityFile = "broker";
constexpr rocketnet::storage::Content kIdentityContent{{'B', 'R', 'K', 'R'}, 1};

}  // namespace

Result<DataDirectory> DataDirectory::open(rocketnet::storage::FileSystem& file_system,
                                          const std::string& path, bool alone,
                                          std::uint64_t random) {
  auto folder = rocketnet::storage::Folder::create(file_system, path);
  if (!folder) return fail(folder.error());
  const Result<std::vector<std::string>> names = folder->list();
  if (!names) return fail(names.error());
  const auto holds = [&](std::string_view name) { return std::ranges::count(*names, name) > 0; };
  if (!holds(kIdentityFile) && (holds(kLogsFolder) || holds(kMetadataFolder))) {
    return fail(Errc::kLost, fmt::format("{} is missing, though the folder is in use; restore it, "
                                         "or give --data-dir an empty folder",
                                         rocketnet::quote(folder->path_of(kIdentityFile))));
  }
  DataDirectory directory(std::move(*folder), alone);
  const Result<void> ready = holds(kIdentityFile) ? directory.load() : directory.create(random);
  if (!ready) return fail(ready.error());
  return directory;
}

Result<void> DataDirectory::load() {
  const Result<std::string> text = folder_.read_document(kIdentityFile, kIdentityContent);
  if (!text) return fail(text.error());
  Words words(*text);
  id_ = words.hex();
  const bool was_alone = words.word() == "alone";
  cluster_ = words.text();
  broker_ = words.number<BrokerId>();
  if (!words.ended()) {
    return fail(rocketnet::storage::damaged(rocketnet::quote(folder_.path_of(kIdentityFile)), 0,
                                            "it does not name a broker"));
  }
  if (cluster_.empty() || was_alone == alone_) return {};
  return fail(Errc::kInvalidArgument,
              fmt::format("{} {}", rocketnet::quote(folder_.path()),
                          was_alone ? "holds the topics of a broker that is alone; leave --etcd "
                                      "out, or give --data-dir an empty folder"
                                    : "holds replicas of a cluster; give that cluster's --etcd, or "
                                      "give --data-dir an empty folder"));
}

Result<void> DataDirectory::create(std::uint64_t random) {
  id_ = random | 1;
  return store();
}

Result<void> DataDirectory::store() const {
  return folder_.write_document(
      kIdentityFile, kIdentityContent,
      fmt::format("{:x} {} {} {}", id_, alone_ ? "alone" : "cluster", word_of(cluster_), broker_));
}

Result<void> DataDirectory::bind(const std::string& cluster, BrokerId broker) {
  if (!cluster_.empty()) return {};
  cluster_ = cluster;
  broker_ = broker;
  return store();
}

Result<BrokerId> DataDirectory::find_in(const ClusterState& state) const {
  for (const auto& [id, broker] : state.metadata().brokers) {
    if (broker.directory == id_) return id;
  }
  if (cluster_.empty()) return kNoBroker;
  if (alone_) {
    return fail(Errc::kLost, fmt::format("{} is missing or is another broker's; restore it",
                                         rocketnet::quote(folder_.path_of(kMetadataFolder))));
  }
  return fail(
      Errc::kNotFound,
      fmt::format("{} is that of broker {}, which the cluster has retired or replaced, or "
                  "which joined after etcd's backup; to join anew, give --data-dir an empty "
                  "folder",
                  rocketnet::quote(folder_.path()), broker_));
}

}  // namespace rbmq::internal::replication
