#include "client/discovery.h"

#include <algorithm>

#include "format/address.h"
#include "rocketnet/address.h"
#include "rpc/redialer.h"

namespace nessie::internal {
namespace {

/// Once one address has answered, a silent one is taken for down after this long.
constexpr Duration kStragglerWait = std::chrono::milliseconds(500);
constexpr Duration kRefusedRetryInterval = std::chrono::milliseconds(20);

/// An address that the client was given.
struct Seed {
  std::string address;
  std::optional<Result<Description>> answer{};

  [[nodiscard]] bool settled() const { return answer.has_value(); }
  [[nodiscard]] bool described() const { return answer && *answer; }
  [[nodiscard]] bool refused() const {
    return answer && !*answer && answer->error().code() == Errc::kRefused;
  }
};
using Seeds = std::vector<Seed>;

Task<> ask(Scheduler& scheduler, rocketnet::Worker& worker, const ClientOptions& options,
           Seed& seed) {
  WaitGroup group(scheduler, Time::max());
  const rocketnet::ConnectOptions connect = node_connect_options(options.network);
  Result<rocketnet::Connection> connection =
      co_await connect_within(group, worker, seed.address, connect);
  if (!connection) {
    seed.answer = fail(connection.error());
    co_return;
  }
  RpcClient client(std::move(*connection), kNessieRpc);
  const DescribeRequest request;
  Result<Description> answer = co_await request_description(client, group, request);
  seed.answer = std::move(answer);
}

/// Returns once all have answered, or one has and the rest are slow, or at `deadline`.
Seeds ask_all(rocketnet::Worker& worker, const std::vector<std::string>& addresses,
              const ClientOptions& options, Time deadline) {
  Seeds seeds;
  for (const std::string& address : addresses) seeds.push_back({address});
  Scheduler scheduler(worker);  // Destroying it cancels the tasks that are left.
  for (Seed& seed : seeds) scheduler.spawn(ask(scheduler, worker, options, seed));
  const auto all = [&] {
    while (scheduler.run_ready()) continue;
    return std::ranges::all_of(seeds, &Seed::settled);
  };
  const auto enough = [&] { return all() || std::ranges::any_of(seeds, &Seed::described); };
  const auto time_left = [&] { return std::max<Duration>(deadline - worker.now(), {}); };
  if (worker.poll_until(enough, time_left())) {
    std::ignore = worker.poll_until(all, std::min(kStragglerWait, time_left()));
  }
  return seeds;
}

bool same_store(const Description& a, const Description& b) {
  // Nodes that are each alone have equal maps.
  const bool alone = a.shard_map.fixed() && a.shard_map.nodes.front().address.empty();
  return a.shard_map.same_store(b.shard_map) &&
         (!alone || a.info.incarnation == b.info.incarnation);
}

Result<void> check_agreement(const Seeds& seeds, const Seed& first, const std::string& name) {
  const Description& expected = **first.answer;
  for (const Seed& seed : seeds) {
    if (!seed.described()) continue;
    const Description& found = **seed.answer;
    if (!name.empty() && found.shard_map.store_name != name) {
      return fail(Errc::kProtocol, seed.address + " belongs to the store \"" +
                                       found.shard_map.store_name + "\", not to \"" + name +
                                       "\"; check the address");
    }
    if (same_store(expected, found)) continue;
    if (expected.shard_map.nodes.size() > 1 && expected.shard_map.nodes == found.shard_map.nodes) {
      if (expected.shard_map.write_policy != found.shard_map.write_policy) {
        return fail(unequal_durability(seed.address));
      }
      if (!expected.shard_map.divides_nodes_like(found.shard_map)) {
        return fail(unequal_shards(seed.address));
      }
    }
    return fail(Errc::kProtocol, first.address + " (\"" + expected.shard_map.store_name +
                                     "\") and " + seed.address + " (\"" +
                                     found.shard_map.store_name +
                                     "\") belong to different stores; list the nodes of one");
  }
  return {};
}

std::shared_ptr<ShardMapCache> shard_map_of(const Seeds& seeds, const Description& first,
                                            bool needs_tls) {
  auto cache = std::make_shared<ShardMapCache>(first.shard_map, needs_tls);
  // Backwards, so that of two addresses of one node the first is kept.
  for (std::size_t left = seeds.size(); left > 0; --left) {
    const auto& seed = seeds[left - 1];
    if (!seed.described()) continue;
    const Description& description = **seed.answer;
    if (!first.shard_map.fixed()) {
      cache->merge(description.shard_map);
    } else {
      cache->set_route(description.info.number, seed.address);
    }
  }
  return cache;
}

/// The most telling error, where no address has led to a node.
Error failure_of(const Seeds& seeds) {
  const auto other = std::ranges::find_if_not(seeds, &Seed::refused);
  const Seed& seed = other != seeds.end() ? *other : seeds.back();
  if (seed.settled()) return seed.answer->error();
  return {Errc::kTimeout,
          seed.address + " does not answer as a Nessie node would; check it, or raise --timeout"};
}

}  // namespace

Result<std::shared_ptr<ShardMapCache>> discover(std::string_view addresses,
                                                const ClientOptions& options) {
  const std::vector<std::string> given = split_list(addresses);
  if (given.empty()) {
    return fail(Errc::kInvalidArgument, "give the address of a node, such as shm://demo");
  }
  for (const std::string& address : given) {
    if (const auto parsed = rocketnet::parse_address(address); !parsed) return fail(parsed.error());
  }
  rocketnet::Worker worker(options.worker);
  const Time deadline = worker.deadline_after(options.timeout);
  // A store that was started a moment ago may not be listening yet.
  const Time retry_until =
      std::min(deadline, worker.deadline_after(rocketnet::ConnectOptions().retry_for));
  for (;;) {
    const Seeds seeds = ask_all(worker, given, options, deadline);
    if (const auto first = std::ranges::find_if(seeds, &Seed::described); first != seeds.end()) {
      return check_agreement(seeds, *first, options.store).map([&] {
        return shard_map_of(seeds, **first->answer, demands_tls(given));
      });
    }
    if (std::ranges::none_of(seeds, &Seed::refused) ||
        worker.now() + 2 * kRefusedRetryInterval >= retry_until) {
      return fail(failure_of(seeds));
    }
    std::ignore = worker.poll_until([] { return false; }, kRefusedRetryInterval);
  }
}

}  // namespace nessie::internal
