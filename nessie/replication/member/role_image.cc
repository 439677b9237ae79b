#include "replication/member/role_image.h"

namespace nessie::internal {

Result<void> RoleImage::replay(Bytes payload) {
  while (!payload.empty()) {
    const auto head = take<JournalHead>(payload);
    if (!head || head->bytes > payload.size() || !apply(*head, payload.first(head->bytes))) {
      return fail(Errc::kLost, "a record of the node's role makes no sense");
    }
    sequence_ = std::max(sequence_, head->sequence);
    payload = payload.subspan(head->bytes);
  }
  return {};
}

bool RoleImage::apply(const JournalHead& head, Bytes body) {
  if (head.sequence <= snapshot_end_) return true;
  if (head.kind == JournalKind::kRole) {
    const auto record = take<RoleRecord>(body);
    return record && begin_term(*record);
  }
  if (head.kind == JournalKind::kSnapshotEnd) {
    snapshot_end_ = head.sequence;
    return true;
  }
  if (head.kind >= JournalKind::kHomeState && head.kind <= JournalKind::kHomeTail) {
    return head.group < homes.size() && homes[head.group].replay(head.kind, body, shape_);
  }
  return head.group < replica_stores.size() && replica_stores[head.group].replay(head, body);
}

bool RoleImage::begin_term(const RoleRecord& record) {
  const std::uint64_t roles = std::uint64_t{record.data_nodes} + record.redundant_nodes;
  if (record.data_nodes == 0 || roles > kMaxRoles || record.role >= roles || record.groups == 0 ||
      std::uint64_t{record.data_nodes} * record.groups > kMaxNodes ||
      record.past > RoleRecord::Past::kWhole) {
    return false;
  }
  const bool same_role = role_ && role_->role == record.role && role_->groups == record.groups &&
                         role_->data_nodes == record.data_nodes &&
                         role_->redundant_nodes == record.redundant_nodes;
  role_ = record;
  shape_.data_nodes = record.data_nodes;
  shape_.redundant_nodes = record.redundant_nodes;
  shape_.slots = std::max(shape_.slots, std::min(record.slots, max_slots_));
  if (same_role && record.past != RoleRecord::Past::kVoid) {
    for (ReplicaStore& store : replica_stores) {
      store.resume(shape_.slots, record.past == RoleRecord::Past::kBehind);
    }
    return true;
  }
  replica_stores.clear();
  for (unsigned group = 0; group < record.groups; ++group) {
    replica_stores.emplace_back(shape_, record.role, group);
  }
  if (!same_role) homes.clear();
  homes.resize(record.role < record.data_nodes ? record.groups : 0);
  for (HomeImage& home : homes) home.set_state({});
  return true;
}

}  // namespace nessie::internal
