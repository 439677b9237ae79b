// The calls of `Client` that change a store's data nodes.

#include "client/engine_pool.h"

namespace nessie {
namespace internal {
namespace {

constexpr Duration kResizePollInterval = std::chrono::milliseconds(200);

Result<ResizeStatus> decode_resize_report(const std::string& body) {
  Bytes rest = bytes_of(body);
  const auto report = take<ResizeReport>(rest);
  if (!report) return fail(other_version());
  ResizeStatus status{report->data_nodes, report->target, report->keys, report->copied_keys};
  (status.target != 0 ? status.waiting_for : status.failure) =
      rocketnet::internal::printable(text_of(rest));
  return status;
}

/// Asks one node after another. Each such request may safely be made twice.
Task<Result<ResizeStatus>> ask_any_node(Cluster& cluster, ResizeRequest request, Bytes body) {
  Context& context = cluster.context();
  if (context.has_fixed_map()) {
    co_return fail(Errc::kUnsupported,
                   "only a store with --etcd changes its nodes; dump this one, and restore it into "
                   "a store of the size that you want");
  }
  WaitGroup group(context.scheduler, context.deadline());
  co_await cluster.refresh_shard_map(group);
  const ShardMap shard_map = context.shard_map_cache->shard_map();
  Result<std::string> reply;
  for (const ShardMap::Node& entry : shard_map.nodes) {
    reply = co_await cluster.call_once(entry.address, request, body);
    if (reply) break;
    if (reply.error().code() != Errc::kPeerLost && reply.error().code() != Errc::kTimeout) break;
  }
  co_return reply.and_then(decode_resize_report);
}

Task<Result<ResizeStatus>> ask_resize_status(Cluster& cluster, Duration delay) {
  WaitGroup timer(cluster.context().scheduler, Time::max());
  co_await timer.sleep(delay);
  const ResizeRequest latest{ResizeRequest::kStatus};
  Result<ResizeStatus> status = co_await ask_any_node(cluster, latest, Bytes());
  if (!status) co_return status;
  const ShardMap shard_map = cluster.context().shard_map_cache->shard_map();
  std::vector<Task<Result<std::string>>> calls;
  for (unsigned node = 0; node < shard_map.data_nodes(); ++node) {
    calls.push_back(cluster.call_once(shard_map.nodes[node].address, ResizeRequest{}));
  }
  status->keys = status->copied_keys = 0;
  for (Task<Result<std::string>>& started : calls) {
    Task<Result<std::string>> call = std::move(started);
    const Result<std::string> reply = co_await std::move(call);
    const ResizeStatus part = reply.and_then(decode_resize_report).value_or(ResizeStatus());
    status->keys += part.keys;
    status->copied_keys += part.copied_keys;
  }
  co_return status;
}

template <class Start>
Result<ResizeStatus> run_resize_task(EnginePool& engines, Start start) {
  if (engines.inherited()) {
    return fail(Errc::kInvalidArgument,
                "the client belongs to the process that called fork; connect again in this one");
  }
  const auto engine = engines.take();
  return engine->await(start(engine->cluster()));
}

Result<void> start_resize(EnginePool& engines, ResizeRequest request, Bytes body) {
  const auto start = [&](Cluster& cluster) { return ask_any_node(cluster, request, body); };
  return run_resize_task(engines, start).map([](const ResizeStatus&) {});
}

}  // namespace
}  // namespace internal

Result<void> Client::resize(unsigned data_nodes) {
  return internal::start_resize(*engines_, {internal::ResizeRequest::kResize, data_nodes}, {});
}

Result<void> Client::retire(std::string_view address) {
  return internal::start_resize(*engines_, {internal::ResizeRequest::kRetire},
                                rocketnet::bytes_of(address));
}

Result<ResizeStatus> Client::resize_status() {
  return internal::run_resize_task(*engines_, [](internal::Cluster& cluster) {
    return internal::ask_resize_status(cluster, {});
  });
}

Result<ResizeStatus> Client::await_resize(
    Duration timeout, const std::function<void(const ResizeStatus&)>& on_progress) {
  std::optional<internal::Time> deadline;
  for (bool overdue = false; !overdue;) {
    Result<ResizeStatus> status = internal::run_resize_task(*engines_, [&](auto& cluster) {
      const internal::Time now = cluster.context().scheduler.now();
      const Duration delay = deadline ? internal::kResizePollInterval : Duration();
      if (!deadline) deadline = rocketnet::internal::saturating_add(now, timeout);
      overdue = now + delay >= *deadline;
      return internal::ask_resize_status(cluster, delay);
    });
    if (!status) {
      // The change outlasts any failure of nodes, and so does the wait.
      const Errc code = status.error().code();
      if (code != Errc::kPeerLost && code != Errc::kTimeout) return status;
      status = ResizeStatus{.waiting_for = std::string(status.error().message())};
    } else if (!status->failure.empty()) {
      return rocketnet::fail(Errc::kNoMemory, "the change was given up: " + status->failure);
    } else if (status->target == 0) {
      return status;
    }
    if (on_progress) on_progress(*status);
  }
  return rocketnet::fail(Errc::kTimeout, "the store is still changing its data nodes");
}

}  // namespace nessie
