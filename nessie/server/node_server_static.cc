// How a node becomes a member of a store whose nodes are listed by --peers.

#include <algorithm>

#include "cluster/addresses.h"
#include "cluster/static_membership.h"
#include "direct/direct_member.h"
#include "durability/durable_node.h"
#include "server/node_server.h"
#include "server/setup.h"
#include "shard/standalone_member.h"

namespace nessie::internal {
namespace {

/// The members of a node that has a data directory, in the order of their shards.
std::vector<DurableMember*> durable_members_of(const NodeServer::Group& group) {
  std::vector<DurableMember*> members;
  for (const auto& server : group) {
    for (const auto& member : server->members()) {
      members.push_back(static_cast<DurableMember*>(member.get()));
    }
  }
  return members;
}

Result<void> load_shards(const NodeServer::Group& group, const NodeOptions& options,
                         const NodeIdentity& identity, rocketnet::Worker& worker,
                         const TestHooks& hooks) {
  const Result<NodeFolder> folder = open_node_folder(
      hooks.file_system != nullptr ? *hooks.file_system : storage::local_file_system(),
      options.data_dir, identity, worker.random_seed());
  storage::JournalOptions journal_options = journal_options_of(options);
  if (hooks.tune_journal) hooks.tune_journal(journal_options);
  Result<void> loaded = folder.and_then([&](const NodeFolder& locked) {
    return open_durable_members(durable_members_of(group), locked, worker.now(), options,
                                journal_options, worker.environment() != nullptr);
  });
  if (loaded || loaded.error().code() != Errc::kLost) return loaded;
  return fail(Errc::kLost, std::string(loaded.error().message()) +
                               "; restore a backup, or see what `nessie check` can salvage");
}

/// Polls the servers until their members have heard from their peers, or have given up on that.
Result<void> await_start(const NodeServer::Group& group, bool durable) {
  const auto starting = [](const auto& server) {
    return std::ranges::any_of(server->members(), &StoreMember::starting);
  };
  while (std::ranges::any_of(group, starting)) {
    for (const auto& server : group) server->poll(std::chrono::microseconds(10'000 / group.size()));
  }
  if (!durable) return {};
  for (const DurableMember* const member : durable_members_of(group)) {
    if (Result<void> current = member->check_current(); !current) return current;
  }
  return {};
}

}  // namespace

Result<void> NodeServer::open_static(const Group& group, const TestHooks& hooks) {
  const NodeServer& first = *group.front();
  const NodeOptions& options = first.options_;
  const auto membership = rocketnet::cluster::StaticMembership::create(
      split_list(join_list(options.peers)), first.addresses_, options.self, kMaxNodes);
  if (!membership) return fail(membership.error());
  if (Result<void> valid = check_durability_options(options); !valid) return valid;
  const bool durable = !options.data_dir.empty();
  const ShardMap shard_map = ShardMap::of_peers(options.cluster.name, membership->peers,
                                                durable ? WritePolicy::kOwned : hooks.write_policy,
                                                first.shards_, options.threads);
  if (auto fits = check_size(shard_map.roles, first.shards_, first.layout_); !fits) return fits;
  // The node's other addresses may need a certificate that it would not accept from itself.
  if (group.size() > 1 && !first.simulated()) {
    auto listeners = listen_together(group, local_endpoint_address(first.worker_.random_seed()));
    if (!listeners) return fail(listeners.error());
    for (std::size_t i = 0; i < group.size(); ++i) {
      group[i]->private_address_ = (*listeners)[i].address();
      group[i]->listeners_.push_back(std::move((*listeners)[i]));
    }
  }

  unsigned shard = shard_map.first_shard_of(membership->self);
  for (const auto& server : group) {
    if (Result<void> opened = server->open_shards(shard_map, shard, hooks); !opened) return opened;
    shard += shard_map.shards_per_worker();
  }
  if (durable) {
    const NodeIdentity identity{shard_map.store_name, shard_map.store_id, shard_map.roles,
                                membership->self, first.shards_};
    Result<void> loaded = load_shards(group, options, identity, first.worker_, hooks);
    if (!loaded) return loaded;
  }
  // Only now do they start to wait for their peers, since preparing the shards may take long.
  for (const auto& server : group) server->service_->advance();
  return first.simulated() ? Result<void>() : await_start(group, durable);
}

Result<void> NodeServer::open_shards(const ShardMap& shard_map, unsigned first_shard,
                                     const TestHooks& hooks) {
  NodeService::Members opened;
  for (unsigned i = 0; i < shard_map.shards_per_worker(); ++i) {
    Result<std::unique_ptr<StoreMember>> member = open_shard(shard_map, first_shard + i, hooks);
    if (!member) return fail(member.error());
    opened.push_back(std::move(*member));
  }
  serve(std::move(opened));
  return {};
}

Result<std::unique_ptr<StoreMember>> NodeServer::open_shard(const ShardMap& shard_map,
                                                            unsigned shard,
                                                            const TestHooks& hooks) {
  NodeInfo info = new_node_info(options_, layout_, addresses_, worker_.random_seed());
  info.number = static_cast<std::uint8_t>(shard);

  std::string loopback_address = own_address_;
  if (!simulated()) {  // A simulation keeps even this link under its control.
    loopback_address = local_endpoint_address(info.incarnation);
    if (auto listening = listen_locally(info); !listening) return fail(listening.error());
  }
  if (!private_address_.empty()) loopback_address = private_address_;
  const bool direct = shard_map.write_policy == WritePolicy::kDirect;
  const Result<std::string> adapter = direct ? find_adapter(loopback_address) : std::string();
  if (!adapter) return fail(adapter.error());
  info.cpu_atomics = static_cast<std::uint8_t>(adapter->empty());
  Result<rocketnet::Region> region = create_region(options_, layout_, *adapter);
  if (!region) return fail(region.error());
  pin(*region, shard_map.write_policy);

  const Description description{info, shard_map};
  if (!options_.data_dir.empty()) {
    return std::make_unique<DurableMember>(worker_, options_, std::move(*region), description,
                                           loopback_address, hooks);
  }
  if (!direct) {
    return std::make_unique<StandaloneMember>(worker_, options_, std::move(*region), description,
                                              loopback_address, hooks);
  }
  return std::make_unique<DirectMember>(worker_, options_, std::move(*region), description,
                                        loopback_address, hooks);
}

/// The adapter that is to perform all atomics, or nothing for the CPU. With an adapter, the node
/// too must go through it, so that sets `loopback_address`.
Result<std::string> NodeServer::find_adapter(std::string& loopback_address) {
  const auto rdma =
      std::ranges::find_if(addresses_, [](const std::string& a) { return a.starts_with("rdma:"); });
  if (rdma == addresses_.end()) return std::string();
  Error error(Errc::kUnsupported, "no interface has an address");
  for (const std::string& address : rocketnet::cluster::concrete_addresses(*rdma)) {
    const auto loop = worker_.connect(address, {.network = options_.network, .retry_for = {}});
    if (loop && !loop->has_atomics()) return std::string();
    if (loop) {
      loopback_address = address;
      return loop->atomic_domain();
    }
    error = loop.error();
  }
  return fail(error.within("the node cannot reach itself at " + *rdma));
}

}  // namespace nessie::internal
