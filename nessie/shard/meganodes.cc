#include "shard/meganodes.h"

#include <algorithm>

namespace nessie::internal {

// Each shard has its own snapshots. So after a crash the source of a slice could come back without
// keys that the target has yet to get, however old they are.
void Meganodes::configure(const rocketnet::Worker& worker, const NodeOptions& options) {
  const bool only_snapshots = !options.data_dir.empty() && options.sync == SyncMode::kSnapshot;
  if (!options.data_dir.empty() && options.cluster.etcd.empty() && options.cluster.accept_loss) {
    repairer_.doubt_all_records();
  }
  if (context_.shards == 1 || only_snapshots) return;
  balancer_.start(options.meganode_bytes,
                  rocketnet::internal::is_removed(worker.environment(), "balancer's patience"));
}

bool Meganodes::handle(Caller& caller, const RpcMessage& message) {
  const auto list = message.as<ListMeganodesRequest>();
  const auto repair = message.as<RepairTablesRequest>();
  if (!list && !repair && !message.as<ShardLoadRequest>()) return false;
  Responder responder(caller, message);
  if (const Result<void> serving = context_.check_serving(); !serving) {
    responder.refuse(serving.error());
  } else if (list) {
    repairer_.list(responder, *list);
  } else if (repair) {
    repairer_.repair(std::move(responder), *repair, text_of(message.body));
  } else if (ShardAnswer answer = context_.look_up(text_of(message.body));
             responder.has_room_for(answer.value.size())) {
    answer.load = context_.load();
    responder.reply<ShardLoadRequest::Reply>(answer, bytes_of(answer.value));
  } else {
    responder.refuse(buffers_full());
  }
  return true;
}

// The steps are in the order of their keys, so the records come before the entries.
Result<void> Meganodes::admit(const Part& part) {
  for (const TransactionStep& step : part.steps) {
    const std::optional<TableKeyKind> kind = table_key_kind(step.key);
    if (!kind || !step.head.writes()) continue;
    const bool creates = kind == TableKeyKind::kTable && step.head.conditional != 0 &&
                         step.head.expected == kNoVersion;
    if (creates && !repairer_.may_create_tables()) return fail(table_is_changing());
    if (kind != TableKeyKind::kEntry) continue;
    if (!hold_.holds_any() || step.head.moves()) break;
    if (holds_back(meganode_of(step.key))) return fail(table_is_changing());
  }
  return {};
}

}  // namespace nessie::internal
