#include "server/request_rights.h"

#include "protocol/table.h"
#include "protocol/usage.h"

namespace nessie::internal {
namespace {

using rocketnet::Access;

class RequestChecker {
 public:
  explicit RequestChecker(Caller& caller) : caller_(caller), rights_(caller.rights) {}

  [[nodiscard]] Result<void> check(const RpcMessage& message) const {
    switch (static_cast<Method>(message.method)) {
      case Method::kOperate:
        return check_fields<OperateRequest>(message);
      case Method::kDescribe:
      case Method::kPing:
      case Method::kReadLease:
      case Method::kGoodbye:
      case Method::kSettled:
      case Method::kTransact:
        return {};
      case Method::kJoin:
        return check_fields<JoinRequest>(message);
      case Method::kStatus:
        return need_statistics();
      case Method::kAmend:
        return need_everywhere(Right::kAdmin);
      case Method::kResize:
        return check_fields<ResizeRequest>(message);
      case Method::kScan:
        return rights_.allows_any_with(Right::kRead, "") ? Result<void>() : deny(Right::kRead, "*");
      case Method::kDump:
        return need_everywhere(Right::kRead);
      case Method::kUsed:
        return check_fields<UsedNotice>(message);
      case Method::kMakeRoom:
      case Method::kLeaked:
        return need_memory();
      case Method::kRange:
        return check_fields<RangeRequest>(message);
      case Method::kEraseRange:
        return check_fields<EraseRangeRequest>(message);
      case Method::kLoad:
        return check_fields<LoadRequest>(message);
      case Method::kRepairTables:
        return check_fields<RepairTablesRequest>(message);
      default:
        return need_root();
    }
  }

 private:
  template <class Fields>
  [[nodiscard]] Result<void> check_fields(const RpcMessage& message) const {
    const std::optional<Fields> fields = message.as<Fields>();
    if (!fields) return need_root();
    if constexpr (std::is_same_v<Fields, OperateRequest>) {
      return check_operation(fields->verb, text_of(message.key_after(*fields)));
    } else if constexpr (std::is_same_v<Fields, RepairTablesRequest>) {
      return check_repair(*fields, text_of(message.body));
    } else {
      return check(*fields);
    }
  }

  [[nodiscard]] Result<void> check_operation(Verb verb, std::string_view key) const {
    const bool writes = verb != Verb::kGet && verb != Verb::kInspect;
    // An increment's result is the value. The other writes show only whether there was one.
    const bool reads =
        verb != Verb::kPut && verb != Verb::kErase && verb != Verb::kExpire && verb != Verb::kMove;
    if (!is_table_key(key)) return need(reads, writes, key);
    const std::optional<TableKeyKind> kind = table_key_kind(key);
    if (kind == TableKeyKind::kEntry) return need_in_meganode(reads, writes, meganode_of(key));
    if (kind != TableKeyKind::kTable || writes) return need_root();
    return check_any_right(rights_, key.substr(kTableKindBytes), peer());
  }

  [[nodiscard]] Result<void> check_repair(const RepairTablesRequest& request,
                                          std::string_view table) const {
    if (request.accept_loss != 0) return need_everywhere(Right::kAdmin);
    return table.empty() ? need_statistics() : check_any_right(rights_, table, peer());
  }

  [[nodiscard]] Result<void> check(const JoinRequest& request) const {
    return request.is_node == 0 ? Result<void>() : need_root();
  }
  [[nodiscard]] Result<void> check(const ResizeRequest& request) const {
    const bool only_asks =
        request.action == ResizeRequest::kProgress || request.action == ResizeRequest::kStatus;
    return only_asks ? need_statistics() : need_everywhere(Right::kAdmin);
  }
  [[nodiscard]] Result<void> check(const UsedNotice& notice) const {
    return notice.blocks == 0 ? need_everywhere(Right::kRead) : need_memory();
  }
  [[nodiscard]] Result<void> check(const RangeRequest& request) const {
    if ((request.flags & RangeRequest::kTableNames) != 0) return need_statistics();
    return need_in_meganode(true, false, request.meganode);
  }
  [[nodiscard]] Result<void> check(const EraseRangeRequest& request) const {
    return need_in_meganode(false, true, request.meganode);
  }
  [[nodiscard]] Result<void> check(const LoadRequest& request) const {
    return need_in_meganode(false, true, request.meganode);
  }

  [[nodiscard]] Result<void> need(bool reads, bool writes, std::string_view name) const {
    if (writes && !rights_.allows(Right::kWrite, name)) return deny(Right::kWrite, name);
    if (reads && !rights_.allows(Right::kRead, name)) return deny(Right::kRead, name);
    return {};
  }

  /// A meganode never passes to another table, so the answer holds while the request waits.
  [[nodiscard]] Result<void> need_in_meganode(bool reads, bool writes, MeganodeId id) const {
    if ((!reads || rights_.allows_everything(Right::kRead)) &&
        (!writes || rights_.allows_everything(Right::kWrite))) {
      return {};
    }
    if (caller_.shard == nullptr) return need_root();
    const Result<std::string_view> table = caller_.shard->table_of(id);
    return table ? need(reads, writes, *table) : fail(table.error());
  }

  [[nodiscard]] Result<void> need_everywhere(Right right) const {
    return rights_.allows_everything(right) ? Result<void>() : deny(right, "*");
  }
  /// For what only a client that writes the memory itself has to say.
  [[nodiscard]] Result<void> need_memory() const {
    return need_everywhere(Right::kWrite).and_then([&] { return need_everywhere(Right::kRead); });
  }
  [[nodiscard]] Result<void> need_statistics() const {
    if (rights_.allows_statistics()) return {};
    return deny(Right::kRead, rocketnet::kStatisticsName);
  }
  [[nodiscard]] Result<void> need_root() const {
    return fail(rights_.deny_unless_root("acting as a node", peer()));
  }
  [[nodiscard]] Result<void> deny(Right right, std::string_view name) const {
    return fail(rights_.deny(right, name, peer()));
  }
  [[nodiscard]] std::string_view peer() const { return caller_.connection().peer(); }

  Caller& caller_;
  const Rights& rights_;
};

}  // namespace

Access lendable_access(rocketnet::Connection& connection, bool maps_for_credentials) {
  const Rights& rights = connection.peer_rights();
  if (rights.is_root()) return Access::kAll;
  // A mapping would outlast a revocation, and a shard lasts as long as its node.
  const bool maps = connection.one_sided() && connection.atomic_domain().empty();
  if (!rights.allows_everything(Right::kRead) || (maps && !maps_for_credentials)) {
    return Access::kNone;
  }
  return rights.allows_everything(Right::kWrite) ? Access::kAll : Access::kRead;
}

Result<void> check_request(Caller& caller, const RpcMessage& message) {
  return RequestChecker(caller).check(message);
}

}  // namespace nessie::internal
